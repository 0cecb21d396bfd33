//! What the kernel language lacks is reported at the user's token.

use farside::{Near, Point, Radius, kernel, kernel_fn};

fn accept(_: impl Fn(Point<1>, Near<f64, 1, Radius<1>>) -> f64) {}

#[kernel_fn]
fn scale_in_place(value: &mut f64) {
    *value *= 2.0;
}

#[derive(farside::KernelValue)]
enum Limiter {
    Constant(f64),
}

fn main() {
    let mut total = 0.0;
    accept(kernel!(accept));
    accept(kernel!(|_, u| {
        let mut x = u[[0]];
        while x > 1.0 {
            x /= 2.0;
        }
        x
    }));
    accept(kernel!(|_, u| (0..u[[0]] as usize).map(|_| 1.0).sum()));
    accept(kernel!(|_, u| (-1..=1).filter(|d| *d != 0).map(|d| u[[d]]).sum()));
    accept(kernel!(|_, u| [u[[0]], u[[1]]][1..].iter().sum()));
    accept(kernel!(|_, u| vec![u[[0]]][0]));
    accept(kernel!(|_, u| dbg!(u[[0]])));
    accept(kernel!(|_, u| Some(u[[0]]).unwrap()));
    accept(kernel!(|_, u| if let 0.0 = u[[0]] { 1.0 } else { 0.0 }));
    accept(kernel!(|_, u| unsafe { u[[0]] }));
    accept(kernel!(|_, u| {
        total += u[[0]];
        0.0
    }));
    accept(kernel!(|_, u| {
        let mut sum = 0.0;
        let mut add = |offset| sum += u[[offset]];
        add(1);
        sum
    }));
    accept(kernel!(|_, u| {
        'rows: for offset in -1..=1 {
            break 'rows;
        }
        u[[0]]
    }));
}
