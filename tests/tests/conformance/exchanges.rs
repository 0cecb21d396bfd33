//! Tests of the collectives on variable-length lists: gather, scatter, all-gather, all-to-all and sparse exchange.

use farside::Rank;
use fastrand::Rng;

use crate::{catch_panic_message, scale_for_emulation};

/// Returns the list that `sender` sends to `receiver` in `round`. Most are short, and some exceed a mailbox's capacity.
fn generate_list(round: usize, sender: usize, receiver: usize) -> Vec<[u8; 3]> {
    let mut random = Rng::with_seed((round * 100 + sender * 10 + receiver) as u64);
    let length = if random.usize(..25) == 0 { scale_for_emulation(100_000) } else { [0, 0, 1, 50][random.usize(..4)] };
    (0..length).map(|i| [sender as u8, receiver as u8, (i + round) as u8]).collect()
}

#[farside::test(ranks = 6)]
fn every_list_is_delivered_to_its_receiver(job: &Rank) -> farside::Result<()> {
    let team = job.team_ordered(usize::from(job.id() == 2), job.id() % 2)?;
    for (round, rank) in (0..scale_for_emulation(20)).zip([job, &team].into_iter().cycle()) {
        let rank_id = rank.id();
        let rank_count = rank.count();
        let root = round % rank.count();
        let outgoing = Vec::from_iter((0..rank_count).map(|receiver| generate_list(round, rank_id, receiver)));
        let incoming = Vec::from_iter((0..rank_count).map(|sender| generate_list(round, sender, rank_id)));
        assert!(rank.all_to_all(&outgoing) == incoming);
        assert!(rank.gather(root, &outgoing[root]) == (rank_id == root).then(|| incoming.clone()));
        assert!(rank.scatter(root, if rank_id == root { &outgoing[..] } else { &[] }) == incoming[root]);
        assert!(
            rank.all_gather(&outgoing[0]).into_iter().eq((0..rank_count).map(|sender| generate_list(round, sender, 0)))
        );
        // Two lists for the same receiver must arrive concatenated.
        let mut halves = Vec::new();
        for (receiver, list) in outgoing.iter().enumerate().rev() {
            let (first_half, second_half) = list.split_at(list.len() / 2);
            halves.extend([(receiver, first_half), (receiver, second_half)]);
        }
        let expected = incoming.into_iter().enumerate().filter(|(_, list)| !list.is_empty());
        assert!(rank.exchange(halves).into_iter().eq(expected));
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn invalid_rank_panics_before_anything_is_sent(rank: &Rank) {
    assert!(catch_panic_message(|| rank.exchange([(1, [1]), (2, [2])])).contains("there is no rank 2"));
    assert!(catch_panic_message(|| rank.gather(2, &[1])).contains("there is no rank 2"));
    assert!(catch_panic_message(|| rank.all_to_all(&[[1]])).contains("there are 1 lists but 2 ranks"));
    assert_eq!(rank.exchange([(1 - rank.id(), [5])]), [(1 - rank.id(), vec![5])]);
}

#[farside::test(ranks = 3)]
fn caught_panic_in_as_ref_leaves_the_ranks_synchronized(rank: &Rank) {
    struct List(Option<Vec<u64>>);
    impl AsRef<[u64]> for List {
        fn as_ref(&self) -> &[u64] {
            self.0.as_ref().expect("no list")
        }
    }

    let create_list = |receiver: usize| vec![(10 * rank.id() + receiver) as u64; 100_000];
    if rank.id() == 1 {
        let lists = [List(Some(create_list(9))), List(Some(Vec::new())), List(None)];
        assert!(catch_panic_message(|| rank.all_to_all(&lists)).contains("no list"));
        assert!(catch_panic_message(|| rank.scatter(1, &lists)).contains("no list"));
    }
    let received = rank.all_to_all(&[0, 1, 2].map(create_list));
    assert!(received == [0, 1, 2].map(|sender| vec![(10 * sender + rank.id()) as u64; 100_000]));
}
