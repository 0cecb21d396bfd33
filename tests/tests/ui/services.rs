#[farside::service(goal = latancy)]
trait MisspeltGoal {}

#[farside::service(server(paylod = 8))]
trait MisspeltKey {}

#[farside::service]
trait ContradictoryGoals {
    #[hint(goal = latency, payload = 8, goal = cpu)]
    fn call(&self);
}

#[farside::service(payload = 4kib)]
trait UnknownUnit {}

#[farside::service(payload = 1 GiB)]
trait PayloadTooLarge {}

#[farside::service(caller(concurrency = 0))]
trait ZeroConcurrency {}

#[farside::service]
trait MutableReceiver {
    fn call(&mut self);
}

#[farside::service]
trait ReturnsValue {
    fn call(&self) -> u8;
}

fn call_one_way(client: &farside::Client<dyn ReturnsValue>) {
    client.send(0).call();
}

fn main() {}
