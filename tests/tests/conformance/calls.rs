//! Tests of remote calls under every hint: argument types, payload sizes, ordering and errors.

use std::collections::BTreeMap;
use std::sync::Mutex;

use farside::rpc::{Goal, Hints, MAX_PAYLOAD_BYTES};
use farside::{Client, ErrorKind, Pointer, Rank, Result, Shared, shared};
use serde::{Deserialize, Serialize};

use crate::{is_emulated, scale_for_emulation};

#[derive(Clone, Copy, Debug, PartialEq, Shared)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    charge: i32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Message {
    Empty,
    Full { text: String, pointer: Pointer<u64>, parts: BTreeMap<i8, Option<Option<u16>>> },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u8),
}

#[farside::service]
trait TestService {
    fn reverse_bytes(&self, bytes: &[u8]) -> Vec<u8>;
    fn assign_charges(
        &self,
        flag: u8,
        wide_values: &[u128],
        particle: &Particle,
        pointer: Pointer<u64>,
    ) -> Vec<Particle>;
    fn echo_and_join(&self, message: Message, separator: &str, words: &[String]) -> (Message, String);
    fn create_zeroes(&self, count: usize) -> Vec<u8>;
    fn parse(&self, text: String) -> Result<i32>;
    fn halve(&self, number: u32) -> std::result::Result<u32, String>;
    fn accept_untagged(&self, value: Untagged);
    /// The parameter names equal variables in the macro's expansion, to test its hygiene.
    fn append_to_log(&self, me: &Client<dyn TestService>, encoder: usize, items: &[u8]);
    fn take_log(&self, caller: usize) -> Vec<usize>;
}

#[derive(Default)]
struct TestServer(Mutex<BTreeMap<usize, Vec<usize>>>);

impl TestService for TestServer {
    fn reverse_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        bytes.iter().rev().copied().collect()
    }

    fn assign_charges(
        &self,
        flag: u8,
        wide_values: &[u128],
        particle: &Particle,
        pointer: Pointer<u64>,
    ) -> Vec<Particle> {
        let compute_charge = |value: &u128| (value >> 100) as i32 + i32::from(flag) + pointer.index() as i32;
        wide_values.iter().map(|value| Particle { charge: compute_charge(value), ..*particle }).collect()
    }

    fn echo_and_join(&self, message: Message, separator: &str, words: &[String]) -> (Message, String) {
        (message, words.join(separator))
    }

    fn create_zeroes(&self, count: usize) -> Vec<u8> {
        vec![0; count]
    }

    fn parse(&self, text: String) -> Result<i32> {
        Ok(text.parse()?)
    }

    fn halve(&self, number: u32) -> std::result::Result<u32, String> {
        if number.is_multiple_of(2) { Ok(number / 2) } else { Err(format!("{number} is odd")) }
    }

    fn accept_untagged(&self, _: Untagged) {}

    fn append_to_log(&self, client: &Client<dyn TestService>, number: usize, padding: &[u8]) {
        assert!(padding.iter().all(|&byte| byte == number as u8));
        self.0.lock().unwrap().entry(client.caller()).or_default().push(number);
    }

    fn take_log(&self, caller: usize) -> Vec<usize> {
        self.0.lock().unwrap().remove(&caller).unwrap_or_default()
    }
}

/// Returns hints that select each protocol and each wait strategy.
fn list_hints() -> [Hints; 5] {
    let create_hints = |goal, payload| Hints { goal, payload, concurrency: None };
    [
        Hints { concurrency: Some(3), ..create_hints(None, None) },
        create_hints(Some(Goal::Latency), Some(8192)),
        create_hints(Some(Goal::Throughput), None),
        create_hints(Some(Goal::Cpu), None),
        create_hints(Some(Goal::Throughput), Some(1 << 20)),
    ]
}

#[farside::test(ranks = 2)]
fn plain_data_and_serde_types_round_trip(rank: &Rank) -> Result<()> {
    let table = shared!(rank, [u64; 9])?;
    let peer = 1 - rank.id();
    rank.serve(&TestServer::default(), |client| {
        let particle = Particle { position: [1.5, -0.0, 3.0], charge: 0 };
        let particles = client.at(peer).assign_charges(1, &[2 << 100, 3 << 100], &particle, table.pointer(7))?;
        assert_eq!(particles, [10, 11].map(|charge| Particle { charge, ..particle }));
        let create_message = || Message::Full {
            text: "é".repeat(3000),
            pointer: table.pointer(2),
            parts: [(-1, Some(None)), (1, None)].into(),
        };
        assert_eq!(
            client.at(peer).echo_and_join(create_message(), "+", &["a".into(), "b".into()])?,
            (create_message(), "a+b".into())
        );
        assert_eq!(
            client.start(rank.id()).echo_and_join(Message::Empty, "", &[]).wait()?,
            (Message::Empty, String::new())
        );
        Ok(())
    })
}

#[farside::test(ranks = 3)]
fn all_to_all_calls_work_for_any_payload_and_hint(rank: &Rank) -> Result<()> {
    for (seed, hints) in (0..).zip(list_hints()) {
        rank.hinted(hints).serve(&TestServer::default(), |client| {
            let make_calls = |thread: u64| {
                let mut random = fastrand::Rng::with_seed(100 * seed + 10 * client.id() as u64 + thread);
                let mut pending = Vec::new();
                for _ in 0..scale_for_emulation(60) {
                    let max_length = [0, 9, 100, 5000, 70_000, scale_for_emulation(700_000)][random.usize(..6)];
                    let server = random.usize(..3);
                    let mut bytes = vec![0; random.usize(..=max_length)];
                    random.fill(&mut bytes);
                    let expected = Vec::from_iter(bytes.iter().rev().copied());
                    match random.usize(..5) {
                        0 => assert!(client.at(server).reverse_bytes(&bytes).unwrap() == expected),
                        1 => drop(client.start(server).reverse_bytes(&bytes)),
                        _ => pending.push((client.start(server).reverse_bytes(&bytes), expected)),
                    }
                }
                random.shuffle(&mut pending);
                assert!(pending.into_iter().all(|(reply, expected)| reply.wait().unwrap() == expected));
            };
            std::thread::scope(|threads| {
                threads.spawn(|| make_calls(1));
                make_calls(0);
            });
            Ok(())
        })?;
    }
    Ok(())
}

#[farside::test(ranks = 3)]
fn one_way_calls_are_ordered_and_completed_by_a_barrier(rank: &Rank) -> Result<()> {
    for hints in list_hints() {
        let server = TestServer::default();
        let count = scale_for_emulation(3000);
        let send_entries = |client: &Client<dyn TestService>| -> Result<()> {
            for call_index in 0..3 * count {
                let sequence_number = call_index / 3;
                let padding_length = if call_index % 1001 == 0 { 40_000 } else { call_index % 7 };
                client
                    .send(call_index % 3)
                    .append_to_log(sequence_number, &vec![sequence_number as u8; padding_length])?;
            }
            Ok(())
        };
        let are_logs_complete = || (0..3).all(|caller| server.take_log(caller).into_iter().eq(0..count));
        rank.hinted(hints).serve(&server, |client| {
            send_entries(client)?;
            rank.barrier();
            assert!(are_logs_complete());
            rank.barrier();
            send_entries(client)
        })?;
        assert!(are_logs_complete(), "the end of `serve` must complete all one-way calls");
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn errors_are_returned_to_the_caller(rank: &Rank) -> Result<()> {
    if rank.id() == 1 {
        return rank.serve_only(&TestServer::default());
    }
    rank.connect(|client: &Client<dyn TestService>| {
        let assert_fails = |result: Result<()>, expected: &str| {
            let error = result.unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
            error.kind()
        };
        let kind =
            assert_fails(client.at(1).parse("x".into()).map(drop), "`TestService::parse` on rank 1: invalid digit");
        assert_eq!(kind, ErrorKind::Other);
        let kind = assert_fails(client.at(0).parse("1".into()).map(drop), "rank 0 does not serve this service");
        assert_eq!(kind, ErrorKind::Invalid);
        assert_fails(client.send(2).append_to_log(0, &[]), "there is no rank 2");
        assert_fails(client.at(1).accept_untagged(Untagged::Number(1)), "requires a self-describing format");
        // Zero pages that are never touched use no physical memory.
        assert_fails(
            client.start(1).reverse_bytes(&vec![0; MAX_PAYLOAD_BYTES]).wait().map(drop),
            "over the limit of 512 MiB",
        );
        assert_fails(client.at(1).create_zeroes(MAX_PAYLOAD_BYTES).map(drop), "over the limit of 512 MiB");
        assert_eq!(client.at(1).halve(3)?, Err("3 is odd".into()));
        assert_eq!(client.at(1).halve(4)?, Ok(2));
        assert_eq!(client.at(1).parse("-5".into())?, -5);
        Ok(())
    })
}

#[farside::test(ranks = 2)]
fn payload_of_256_mib_round_trips(rank: &Rank) -> Result<()> {
    // An emulated machine has too little memory for every copy.
    let length = if is_emulated() { 8 << 20 } else { 256 << 20 };
    let hints = Hints { goal: Some(Goal::Latency), payload: Some(8), concurrency: None };
    rank.hinted(hints).serve(&TestServer::default(), |client| {
        if rank.id() == 0 {
            let mut bytes = vec![0; length];
            for offset in (0..length).step_by(100_003) {
                bytes[offset] = (offset % 251) as u8 + 1;
            }
            assert!(client.at(1).reverse_bytes(&bytes)?.iter().rev().eq(&bytes));
        }
        Ok(())
    })
}
