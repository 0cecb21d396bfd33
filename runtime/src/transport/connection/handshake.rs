//! Mutual authentication: two ranks prove that they know the job's secret, without sending it.
//!
//! 1. The client sends a hello: a magic number, its own rank, the server's rank and a nonce.
//! 2. The server sends a nonce and its proof.
//! 3. The client sends its proof.
//! 4. The server sends one byte, which is 1 if it keeps the connection.
//!
//! A proof is a hash, keyed with the secret, of the sender's role, the hello and the server's nonce.

use std::io::{self, Read, Write};
use std::ops::Range;

use socket2::Socket;

pub type Secret = [u8; blake3::KEY_LEN];
type Nonce = [u8; NONCE_BYTES];

const MAGIC: &[u8; 8] = b"farside1";
const RANK_BYTES: usize = size_of::<usize>();
const NONCE_BYTES: usize = 16;
const PROOF_BYTES: usize = blake3::OUT_LEN;
const CLIENT_RANK_OFFSET: usize = MAGIC.len();
const SERVER_RANK_OFFSET: usize = CLIENT_RANK_OFFSET + RANK_BYTES;
const HELLO_BYTES: usize = SERVER_RANK_OFFSET + RANK_BYTES + NONCE_BYTES;

/// A proof covers its sender's role, so that the server's proof cannot be replayed as the client's.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Role {
    Client = b'D',
    Server = b'L',
}

fn compute_proof(secret: &Secret, role: Role, hello: &[u8], server_nonce: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(secret, &[&[role as u8], hello, server_nonce].concat())
}

pub fn generate_random_bytes<const BYTE_COUNT: usize>() -> io::Result<[u8; BYTE_COUNT]> {
    let mut bytes = [0; BYTE_COUNT];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Steps 1 and 2 for the client, on a blocking socket. Checks the server's proof, and returns the client's.
pub fn exchange_hello(
    mut socket: &Socket,
    secret: &Secret,
    client_rank: usize,
    server_rank: usize,
) -> io::Result<blake3::Hash> {
    let client_nonce: Nonce = generate_random_bytes()?;
    let hello = [&MAGIC[..], &client_rank.to_le_bytes(), &server_rank.to_le_bytes(), &client_nonce].concat();
    socket.write_all(&hello)?;
    let mut response = [0; NONCE_BYTES + PROOF_BYTES];
    socket.read_exact(&mut response)?;
    let (server_nonce, server_proof) = response.split_at(NONCE_BYTES);
    if compute_proof(secret, Role::Server, &hello, server_nonce) != *server_proof {
        return Err(io::Error::other("authentication failed: the listener belongs to another job"));
    }
    Ok(compute_proof(secret, Role::Client, &hello, server_nonce))
}

/// Steps 3 and 4 for the client. Returns whether the server accepted the connection, which it does not if it keeps its
/// own connection to the client instead.
pub fn send_proof(mut socket: &Socket, proof: blake3::Hash) -> io::Result<bool> {
    socket.write_all(proof.as_bytes())?;
    let mut accept_status = [0];
    socket.read_exact(&mut accept_status)?;
    Ok(accept_status == [1])
}

/// Step 4 for the server.
pub fn send_accept_status(mut socket: &Socket, is_accepted: bool) -> io::Result<()> {
    socket.write_all(&[is_accepted.into()])
}

/// The ranks that a client's hello names.
pub struct ConnectionRequest {
    /// For a `NodeQuery`, which is an out-of-band request and not a rank's connection, this is the query's ID.
    pub client_rank: usize,
    pub server_rank: usize,
}

/// Steps 1 to 3 for the server, on a non-blocking socket.
pub struct PendingHandshake {
    pub socket: Socket,
    /// The hello and then the client's proof, as far as they have arrived.
    received_bytes: Vec<u8>,
    /// This is set in step 2.
    server_nonce: Option<Nonce>,
}

impl PendingHandshake {
    pub fn new(socket: Socket) -> Self {
        Self { socket, received_bytes: Vec::new(), server_nonce: None }
    }

    /// Reads from the socket once. Returns the request once the client is authenticated, and `None` until then. The
    /// request's `server_rank` is one of `process_ranks`.
    pub fn advance(&mut self, secret: &Secret, process_ranks: &Range<usize>) -> io::Result<Option<ConnectionRequest>> {
        let expected_length = if self.server_nonce.is_some() { HELLO_BYTES + PROOF_BYTES } else { HELLO_BYTES };
        let mut buffer = [0; HELLO_BYTES + PROOF_BYTES];
        let byte_count = self.socket.read(&mut buffer[..expected_length - self.received_bytes.len()])?;
        if byte_count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.received_bytes.extend_from_slice(&buffer[..byte_count]);
        if self.received_bytes.len() < expected_length {
            return Ok(None);
        }

        let (hello, client_proof) = self.received_bytes.split_at(HELLO_BYTES);
        let read_rank = |offset| usize::from_le_bytes(*hello[offset..].first_chunk().expect("the hello is complete"));
        let request = ConnectionRequest {
            client_rank: read_rank(CLIENT_RANK_OFFSET),
            server_rank: read_rank(SERVER_RANK_OFFSET),
        };
        match self.server_nonce {
            None if hello.starts_with(MAGIC) && process_ranks.contains(&request.server_rank) => {
                let nonce = self.server_nonce.insert(generate_random_bytes()?);
                let server_proof = compute_proof(secret, Role::Server, hello, nonce);
                self.socket.write_all(&[&nonce[..], server_proof.as_bytes()].concat())?;
                Ok(None)
            }
            Some(nonce) if compute_proof(secret, Role::Client, hello, &nonce) == *client_proof => Ok(Some(request)),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
