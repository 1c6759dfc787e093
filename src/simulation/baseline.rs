//! The same requests under two simple policies that promise nothing and know no limits, to compare with.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::trace::Row;
use super::{Nodes, Pool};
use crate::plan::Seconds;

#[derive(Clone, Copy, PartialEq)]
pub enum Baseline {
    /// Whatever fits starts, oldest first and on the emptiest node, as Pending pods do.
    PendingPods,
    /// Nobody passes the oldest, which starts on the fullest node that has room.
    StrictOrder,
}

/// Requests of one shape fit the same nodes, so only the oldest of each needs a look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a> {
    gpus: i64,
    model: Option<&'a str>,
}

struct Queue {
    /// The nodes of its model.
    nodes: Vec<usize>,
    /// Indexes of the rows, which are in order of arrival.
    waiting: VecDeque<usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Release {
    at: Seconds,
    node: usize,
    gpus: i64,
}

/// Each of `rows` with its start. Each must fit some node.
pub fn starts<'a>(
    baseline: Baseline,
    mut rows: Vec<&'a Row>,
    pool: &Pool,
) -> Vec<(&'a Row, Seconds)> {
    rows.sort_by_key(|row| row.eligible());
    let kinds: Vec<&Nodes> = pool.each_node().collect();
    let mut free: Vec<i64> = kinds.iter().map(|kind| kind.gpus_each.into()).collect();
    let mut queues = BTreeMap::<Shape, Queue>::new();
    let mut releases = BinaryHeap::<Reverse<Release>>::new();
    let mut arrivals = rows.iter().copied().enumerate().peekable();
    let mut starts = Vec::new();
    loop {
        let next_release = releases.peek().map(|Reverse(release)| release.at);
        let next_arrival = arrivals.peek().map(|(_, row)| row.eligible());
        let Some(now) = next_release.into_iter().chain(next_arrival).min() else {
            return starts;
        };
        while releases
            .peek()
            .is_some_and(|Reverse(release)| release.at <= now)
            && let Some(Reverse(release)) = releases.pop()
        {
            free[release.node] += release.gpus;
        }
        while let Some((index, row)) = arrivals.next_if(|(_, row)| row.eligible() <= now) {
            let shape = Shape {
                gpus: row.gpus,
                model: row.model.as_deref(),
            };
            let queue = queues.entry(shape).or_insert_with(|| Queue {
                nodes: (0..kinds.len())
                    .filter(|&node| kinds[node].suit(row))
                    .collect(),
                waiting: VecDeque::new(),
            });
            queue.waiting.push_back(index);
        }
        while let Some((index, node)) = baseline.take_next(&mut queues, &free) {
            let row = rows[index];
            free[node] -= row.gpus;
            starts.push((row, now));
            releases.push(Reverse(Release {
                at: now + pool.time_held(row),
                node,
                gpus: row.gpus,
            }));
        }
    }
}

impl Baseline {
    /// The row that starts next, and its node.
    fn take_next(
        self,
        queues: &mut BTreeMap<Shape, Queue>,
        free: &[i64],
    ) -> Option<(usize, usize)> {
        let mut heads: Vec<_> = queues
            .iter_mut()
            .filter(|(_, queue)| !queue.waiting.is_empty())
            .collect();
        heads.sort_by_key(|(_, queue)| queue.waiting[0]);
        if self == Self::StrictOrder {
            heads.truncate(1);
        }
        heads.into_iter().find_map(|(shape, queue)| {
            let with_room = queue
                .nodes
                .iter()
                .copied()
                .filter(|&node| free[node] >= shape.gpus);
            let node = match self {
                Self::PendingPods => with_room.min_by_key(|&node| Reverse(free[node]))?,
                Self::StrictOrder => with_room.min_by_key(|&node| free[node])?,
            };
            Some((queue.waiting.pop_front()?, node))
        })
    }
}
