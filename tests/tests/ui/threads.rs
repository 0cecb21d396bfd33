use farside::{Client, Rank};

fn main() {}

#[farside::service]
trait Ping {
    fn ping(&self);
}

struct Server(*const Rank);

impl Ping for Server {
    fn ping(&self) {}
}

fn handlers_run_on_other_threads(rank: &Rank) {
    let _ = rank.serve(&Server(rank), |_: &Client<dyn Ping>| Ok(()));
}
