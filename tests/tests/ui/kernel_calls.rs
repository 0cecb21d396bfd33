//! A kernel calls only functions that have the attribute, and uses only values and operators that its graph can follow.

use farside::{KernelValue, Near, Point, Radius, kernel};

fn accept(_: impl Fn(Point<1>, Near<f64, 1, Radius<1>>) -> f64) {}

fn double(value: f64) -> f64 {
    2.0 * value
}

#[derive(Clone, Copy, KernelValue)]
struct Gas(f64);

impl Gas {
    fn compute_pressure(self) -> f64 {
        self.0
    }

    fn get_gamma() -> f64 {
        1.4
    }
}

impl std::ops::Neg for Gas {
    type Output = f64;

    fn neg(self) -> f64 {
        1.0
    }
}

#[derive(Clone, Copy)]
struct Settings(f64);

fn main() {
    let gas = Gas(1.0);
    let settings = Settings(1.0);
    accept(kernel!(|_, u| double(u[[0]])));
    accept(kernel!(|_, _| gas.compute_pressure()));
    accept(kernel!(|_, _| Gas::get_gamma()));
    accept(kernel!(|_, u| u[[0]].next_up()));
    accept(kernel!(|_, _| -gas));
    accept(kernel!(|_, _| {
        let copy = settings;
        copy.0
    }));
}
