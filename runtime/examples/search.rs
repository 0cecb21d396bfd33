//! Breadth-first search of a directed graph, level by level. The frontier is partitioned by vertex owner.

use farside::{Rank, shared};

const VERTEX_COUNT: usize = 100_003;
const UNVISITED: u32 = u32::MAX;

fn get_neighbours(vertex: usize) -> [usize; 3] {
    [vertex + 1, 7 * vertex + 3, vertex * vertex].map(|next| next % VERTEX_COUNT)
}

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let mut depths = shared!(rank, [u32; VERTEX_COUNT], cyclic(64))?;
    depths.fill(rank, |_| UNVISITED);
    let mut candidates = vec![0];
    let mut level = 0;
    while rank.sum(candidates.len()) > 0 {
        let mut frontier = Vec::new();
        depths.together(rank).scatter_with(&candidates, &vec![level; candidates.len()], |vertex, depth, level| {
            if *depth == UNVISITED {
                *depth = level;
                frontier.push(vertex);
            }
        });
        candidates = frontier.into_iter().flat_map(get_neighbours).collect();
        level += 1;
    }
    let max_depth = depths.max(rank).unwrap_or(0);
    let depth_sum = depths.sum_by(rank, u64::from);
    if rank.id() == 0 {
        println!("the greatest depth is {max_depth}, and the depths add up to {depth_sum}");
    }
    Ok(())
}
