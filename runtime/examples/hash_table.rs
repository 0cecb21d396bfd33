//! A hash table that spans the ranks. Any rank inserts and looks up any key, with atomics and no locks.

use farside::{Element, Rank, Shared, SharedArray, shared};

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Slot {
    /// 0 while the slot is free.
    key: u64,
    count: u64,
}

struct Table(SharedArray<Slot>);

impl Table {
    /// Returns the linear probe sequence of `key`.
    fn get_probe_sequence(&self, key: u64) -> impl Iterator<Item = Element<'_, Slot>> {
        let first_index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (first_index..).take(self.0.len()).map(|index| self.0.at(index % self.0.len()))
    }

    fn increment_count(&self, key: u64) -> farside::Result<()> {
        for slot in self.get_probe_sequence(key) {
            // Claims a free slot. If another rank has claimed it for the same key, it is the right slot too.
            let (Ok(previous_key) | Err(previous_key)) = slot.key().compare_exchange(0, key);
            if previous_key == 0 || previous_key == key {
                slot.count().add(1);
                return Ok(());
            }
        }
        Err(format!("cannot insert key {key}: all {} slots are in use", self.0.len()).into())
    }

    fn get_count(&self, key: u64) -> Option<u64> {
        let mut slots = self.get_probe_sequence(key).map(Element::get).take_while(|slot| slot.key != 0);
        slots.find(|slot| slot.key == key).map(|slot| slot.count)
    }
}

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let table = Table(shared!(rank, [Slot; 1024])?);
    for number in (rank.id()..3000).step_by(rank.count()) {
        table.increment_count(1 + (number * number % 997) as u64)?;
    }
    rank.barrier();

    if rank.id() == 0 {
        let key_count = table.0.iter().filter(|slot| slot.key != 0).count();
        println!("{key_count} keys; 2 has {:?} and 3 has {:?}", table.get_count(2), table.get_count(3));
    }
    Ok(())
}
