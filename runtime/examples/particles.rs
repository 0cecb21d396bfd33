//! Particles move in a periodic 1-D domain. Each rank owns one interval, and migrates the particles that leave it.

use std::collections::BTreeMap;

use farside::{Rank, Shared};

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Particle {
    /// From 0 to 1.
    position: f64,
    velocity: f64,
}

const PARTICLE_COUNT: usize = 4096;

#[farside::main]
fn main(rank: &Rank) {
    let find_owner = |particle: &Particle| (particle.position * rank.count() as f64) as usize;
    let create_particle = |i: usize| Particle {
        position: i as f64 / PARTICLE_COUNT as f64,
        velocity: ((i * i % 13) as f64 - 6.0) / 512.0,
    };
    let mut particles: Vec<Particle> =
        (0..PARTICLE_COUNT).map(create_particle).filter(|particle| find_owner(particle) == rank.id()).collect();

    for _ in 0..100 {
        for particle in particles.iter_mut() {
            particle.position = (particle.position + particle.velocity).rem_euclid(1.0);
        }
        let mut outgoing = BTreeMap::<usize, Vec<Particle>>::new();
        for particle in particles.extract_if(.., |particle| find_owner(particle) != rank.id()) {
            outgoing.entry(find_owner(&particle)).or_default().push(particle);
        }
        // A sparse exchange: no rank knows in advance which ranks send to it, or how much.
        for (_sender, incoming) in rank.exchange(outgoing) {
            particles.extend(incoming);
        }
    }

    assert!(particles.iter().all(|particle| find_owner(particle) == rank.id()));
    let count = rank.sum(particles.len());
    let position_sum = rank.sum(particles.iter().map(|particle| particle.position).sum::<f64>());
    if rank.id() == 0 {
        println!("{count} particles, whose positions add up to {position_sum}");
    }
}
