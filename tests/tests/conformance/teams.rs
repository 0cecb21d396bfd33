//! Tests of teams: rank numbering, collectives, and team-scoped arrays.

use farside::{Grid, Layout, Lock, Rank, Registered, Result, SharedArray, Signal, shared};

use crate::catch_panic_message;

#[farside::test(ranks = 7)]
fn teams_are_numbered_by_key_and_nest(rank: &Rank) -> Result<()> {
    let team = rank.team_ordered(rank.id() % 2, 7 - rank.id())?;
    let members: &[usize] = if rank.id().is_multiple_of(2) { &[6, 4, 2, 0] } else { &[5, 3, 1] };
    assert_eq!(team.all_gather(&[rank.id()]).concat(), members);
    assert_eq!(members[team.id()], rank.id());
    assert_eq!(team.id_in_job(), rank.id());
    let pair = team.team(team.id() / 2)?;
    // The teams make different numbers of collective calls, so they must not synchronize with each other.
    for _ in 0..10 + 30 * (rank.id() % 2) {
        assert_eq!(pair.sum(rank.id()), members.chunks(2).nth(team.id() / 2).unwrap().iter().sum());
        assert_eq!(team.max(rank.id()), members[0]);
    }
    assert_eq!((rank.machine_team()?.count(), rank.team(rank.id())?.sum(3)), (7, 3));
    Ok(())
}

on_each_device! {
    #[ranks = 5]
    fn team_allocates_its_own_arrays_and_grids(rank, device) {
        let team = rank.team_ordered(rank.id() % 2, 5 - rank.id())?;
        let colour = rank.id() as u64 % 2;
        let rank_id = team.id();
        let next_rank = (team.id() + 1) % team.count();
        for length in 10..12 + 3 * colour as usize {
            let mut array = SharedArray::<u64>::new(&team, length, Layout::Cyclic(1), device)?;
            array.fill(&team, |index| 100 * colour + index as u64);
            assert!(array.owner(next_rank) == next_rank && array.local_indices().next() == Some(rank_id));
            array.at(next_rank).fetch_add(1000);
            team.barrier();
            let get_expected = |index| 100 * colour + index as u64 + 1000 * u64::from(index < team.count());
            assert!(array.iter().eq((0..length).map(get_expected)));
            assert!(catch_panic_message(|| array.sum(rank)).contains("belongs to another team"));
        }
        let mut grid = Grid::<u64, 1>::builder([12]).periodic([true]).device(device).build(&team)?;
        grid.fill(&team, |[index]| index as u64);
        grid.local(&team, |tile| {
            tile.exchange();
            assert_eq!(tile.with_halo()[0], (tile.ranges()[0].start as u64 + 11) % 12);
        });
        // The job uses the device for the first time after its teams have used it.
        assert_eq!(SharedArray::<u8>::new(rank, 5, Layout::Block, device)?.sum(rank), 0);
    }
}

#[farside::test(ranks = 4)]
fn team_supports_signals_locks_and_registered_buffers(rank: &Rank) -> Result<()> {
    let team = &rank.team(usize::from(rank.id() == 0))?;
    let signals = shared!(team, [Signal; team.count()])?;
    let lock = Lock::new(team)?;
    let counts = Registered::new(team, vec![0_usize])?;
    signals.at((team.id() + 1) % team.count()).raise();
    signals.at(team.id()).wait(1);
    let guard = lock.lock();
    counts.at(0, 0).put(counts.at(0, 0).get() + 1);
    drop(guard);
    assert_eq!(counts.into_inner(team), [if team.id() == 0 { team.count() } else { 0 }]);
    Ok(())
}

#[farside::test(ranks = 3)]
fn ranks_agree_on_addresses_after_their_teams_have_allocated_unevenly(rank: &Rank) -> Result<()> {
    let single_rank_team = rank.team(rank.id())?;
    for _ in 0..rank.id() {
        drop(shared!(&single_rank_team, u8)?);
    }
    for length in [3 * 4096, 3 << 19] {
        let mut array = shared!(rank, [usize; length])?;
        array.fill(rank, |index| index);
        assert!(array.iter().eq(0..length));
    }
    assert_eq!(rank.team(0)?.sum(1), 3);
    Ok(())
}
