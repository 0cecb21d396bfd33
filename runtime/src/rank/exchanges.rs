//! The public methods of `Rank` that move lists of any lengths between ranks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Rank;
use crate::collective::{call, get_element_type};
use crate::types::plain::Plain;

impl Rank {
    /// Sends each list to the rank that it is paired with, and returns the lists that were sent to this rank, with
    /// their senders, in rank order. Collective.
    ///
    /// A rank need not know which ranks will send to it, or how much. The cost is a barrier and one message for each
    /// list. Lists for the same rank are concatenated, and an empty list is not delivered. Panics if a destination is
    /// not a rank.
    ///
    /// ```
    /// farside::run(4, |rank| {
    ///     let outgoing = (rank.id() % 2 == 1).then(|| (0, vec![7_u8; rank.id()]));
    ///     let incoming = rank.exchange(outgoing);
    ///     assert_eq!(incoming, if rank.id() == 0 { vec![(1, vec![7]), (3, vec![7; 3])] } else { vec![] });
    ///     Ok(())
    /// })
    /// .unwrap();
    /// ```
    #[track_caller]
    pub fn exchange<T: Plain, L: AsRef<[T]>>(
        &self,
        outgoing: impl IntoIterator<Item = (usize, L)>,
    ) -> Vec<(usize, Vec<T>)> {
        let outgoing = Vec::from_iter(outgoing);
        let mut lists_by_destination = BTreeMap::<usize, Cow<[T]>>::new();
        for (destination, list) in &outgoing {
            self.assert_valid_rank(*destination);
            lists_by_destination
                .entry(*destination)
                .and_modify(|earlier_list| earlier_list.to_mut().extend_from_slice(list.as_ref()))
                .or_insert(list.as_ref().into());
        }
        let merged = Vec::from_iter(lists_by_destination.iter().map(|(&destination, list)| (destination, &**list)));
        self.collectives.run_sparse_exchange(call!("exchange of {}", get_element_type::<T>()), &merged)
    }

    /// Sends `lists[i]` to rank `i`, and returns the list from each rank. Collective.
    ///
    /// The lists may have any lengths. Panics unless there is one for each rank.
    #[track_caller]
    pub fn all_to_all<T: Plain>(&self, lists: &[impl AsRef<[T]>]) -> Vec<Vec<T>> {
        let outgoing = self.pair_with_destinations(lists);
        self.collectives.run_dense_exchange(call!("all-to-all of {}", get_element_type::<T>()), &outgoing)
    }

    /// Returns the `list` of each rank on rank `root`, and `None` on the other ranks. Collective.
    ///
    /// The lists may have any lengths. Panics if there is no rank `root`.
    #[track_caller]
    pub fn gather<T: Plain>(&self, root: usize, list: &[T]) -> Option<Vec<Vec<T>>> {
        self.assert_valid_rank(root);
        let call = call!("gather of {} to rank {}", get_element_type::<T>(), root);
        let incoming = self.collectives.run_sparse_exchange(call, &[(root, list)]);
        (self.id() == root).then(|| self.collectives.index_by_sender(incoming))
    }

    /// Returns the `list` of each rank on all ranks. The lists may have any lengths. Collective.
    #[track_caller]
    pub fn all_gather<T: Plain>(&self, list: &[T]) -> Vec<Vec<T>> {
        self.collectives.all_gather(call!("all-gather of {}", get_element_type::<T>()), list)
    }

    /// Returns `lists[i]` of rank `root` on rank `i`. The other ranks' `lists` are ignored. Collective.
    ///
    /// The lists may have any lengths. Panics if there is no rank `root`, or unless it has a list for each rank.
    #[track_caller]
    pub fn scatter<T: Plain>(&self, root: usize, lists: &[impl AsRef<[T]>]) -> Vec<T> {
        self.assert_valid_rank(root);
        let outgoing = if self.id() == root { self.pair_with_destinations(lists) } else { Vec::new() };
        let call = call!("scatter of {} from rank {}", get_element_type::<T>(), root);
        match self.collectives.run_sparse_exchange(call, &outgoing).pop() {
            Some((_root, list)) => list,
            None => Vec::new(),
        }
    }

    #[track_caller]
    fn pair_with_destinations<'a, T: Plain>(&self, lists: &'a [impl AsRef<[T]>]) -> Vec<(usize, &'a [T])> {
        assert!(lists.len() == self.count(), "there are {} lists but {} ranks", lists.len(), self.count());
        lists.iter().map(AsRef::as_ref).enumerate().collect()
    }
}
