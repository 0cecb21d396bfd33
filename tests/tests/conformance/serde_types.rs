//! Tests that a serde value in a remote call or a checkpoint either round-trips unchanged or causes an error.

use std::collections::{BTreeMap, HashMap};

use farside::store::Checkpoints;
use farside::{Rank, Result};
use serde::{Deserialize, Serialize};

use crate::files::{assert_error_contains, create_temp_directory};

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct SkippedIfZero {
    #[serde(default, skip_serializing_if = "is_zero")]
    a: u32,
    b: Vec<u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Payload {
    NeverSent {
        #[serde(default, skip_serializing)]
        a: u32,
        b: Vec<u8>,
    },
    Tuple(#[serde(default, skip_serializing_if = "is_zero")] u32, #[serde(default)] Vec<u8>),
    Symmetric {
        #[serde(skip)]
        cache: u32,
        #[serde(alias = "old_name")]
        table: HashMap<(u8, String), [Option<Option<u128>>; 2]>,
    },
}

#[farside::service]
trait Echo {
    fn echo_struct(&self, value: SkippedIfZero) -> SkippedIfZero;
    fn echo_enum(&self, value: Payload) -> Payload;
    fn create_struct(&self, a: u32) -> SkippedIfZero;
}

impl Echo for () {
    fn echo_struct(&self, value: SkippedIfZero) -> SkippedIfZero {
        value
    }

    fn echo_enum(&self, value: Payload) -> Payload {
        value
    }

    fn create_struct(&self, a: u32) -> SkippedIfZero {
        SkippedIfZero { a, b: vec![1, 7] }
    }
}

#[farside::test(ranks = 2)]
fn call_never_corrupts_a_value_with_skipped_fields(rank: &Rank) -> Result<()> {
    rank.serve(&(), |client| {
        let call_peer = || client.at(1 - rank.id());
        assert_eq!(call_peer().echo_struct(().create_struct(3))?, ().create_struct(3));
        assert_error_contains(call_peer().echo_struct(().create_struct(0)), "remove `skip_serializing_if` from `a`");
        assert_error_contains(call_peer().create_struct(0), "remove `skip_serializing_if` from `a`");
        assert_error_contains(
            call_peer().echo_enum(Payload::NeverSent { a: 0, b: vec![1, 7] }),
            "wrote 1 fields but reads 2",
        );
        assert_error_contains(call_peer().echo_enum(Payload::Tuple(0, vec![1, 7])), "wrote 1 fields but reads 2");
        let create_symmetric = || {
            let entries = (0..50).map(|key| ((key, key.to_string()), [Some(None), Some(Some(u128::MAX))]));
            Payload::Symmetric { cache: 0, table: entries.collect() }
        };
        assert_eq!(call_peer().echo_enum(create_symmetric())?, create_symmetric());
        Ok(())
    })
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Seed {
    seed: u128,
}

#[derive(Serialize, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    inner: Seed,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Random { seed: u128 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Loadable {
    seed: u128,
    limits: Vec<Option<Option<u8>>>,
    #[serde(flatten)]
    rest: BTreeMap<String, f64>,
}

#[farside::test(ranks = 2)]
fn checkpoint_state_round_trips_or_is_rejected_on_save(rank: &Rank) -> Result<()> {
    let (directory, _guard) = create_temp_directory(rank);
    let checkpoints = Checkpoints::open(rank, &directory, "")?;
    assert_error_contains(checkpoints.save(rank, 1, &Some(None::<u8>), &[]), "would load as `None`");
    assert_error_contains(checkpoints.save(rank, 1, &("nested", [Some(())]), &[]), "would load as `None`");
    assert_error_contains(checkpoints.save(rank, 1, &Flattened { inner: Seed { seed: 1 } }, &[]), "128-bit integer");
    assert!(checkpoints.latest::<Tagged>(rank)?.is_none());
    assert_error_contains(checkpoints.save(rank, 1, &Tagged::Random { seed: 1 }, &[]), "it could not be loaded");

    assert!(checkpoints.latest::<Loadable>(rank)?.is_none());
    let state = Loadable { seed: u128::MAX, limits: vec![None, Some(Some(0))], rest: [("dt".into(), 0.1)].into() };
    checkpoints.save(rank, 1, &state, &[])?;
    assert_eq!(checkpoints.latest::<Loadable>(rank)?.unwrap().state, state);
    checkpoints.save(rank, 2, &(&Seed { seed: 5 }, "borrowed"), &[])?;
    assert_eq!(checkpoints.latest::<(Seed, String)>(rank)?.unwrap().state, (Seed { seed: 5 }, "borrowed".into()));
    rank.barrier();
    Ok(())
}
