//! Laying a node's bookings out in lanes, one for each GPU, and finding the gaps between them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::api::{Time, TimelineEntry};

#[derive(Debug, PartialEq)]
pub struct Block {
    pub lanes: Range<u32>,
    pub times: Range<Time>,
}

pub struct Lanes<'a> {
    /// One booking has several if its lanes are not side by side.
    pub bookings: Vec<(&'a TimelineEntry, Block)>,
    pub gaps: Vec<Block>,
}

/// `entries` come earliest first. Gaps are looked for in the first `open_lanes`, within `period`, outside `closed`.
pub fn lay_out<'a>(
    entries: &[&'a TimelineEntry],
    lanes: u32,
    open_lanes: u32,
    period: &Range<Time>,
    closed: &[Range<Time>],
) -> Lanes<'a> {
    let mut taken: Vec<Vec<Range<Time>>> = vec![Vec::new(); lanes as usize];
    let mut bookings = Vec::new();
    for &entry in entries {
        let is_free = |lane: &u32| {
            taken[*lane as usize]
                .last()
                .is_none_or(|last| last.end <= entry.from)
        };
        let free: Vec<_> = (0..lanes).filter(is_free).collect();
        let wanted = (entry.gpus as usize).min(free.len());
        let side_by_side = free
            .windows(wanted.max(1))
            .find(|lanes| runs(lanes).len() == 1);
        let chosen = side_by_side.unwrap_or(&free[..wanted]);
        for &lane in chosen {
            taken[lane as usize].push(entry.from..entry.until);
        }
        let block = |lanes| Block {
            lanes,
            times: entry.from..entry.until,
        };
        bookings.extend(runs(chosen).into_iter().map(|lanes| (entry, block(lanes))));
    }

    let mut lanes_by_gap = BTreeMap::<_, Vec<u32>>::new();
    for (lane, mut busy) in (0..open_lanes).zip(taken) {
        busy.extend_from_slice(closed);
        busy.sort_by_key(|times| times.start);
        let mut from = period.start;
        for times in busy.iter().chain([&(period.end..period.end)]) {
            let until = times.start.min(period.end);
            if from < until {
                lanes_by_gap.entry((from, until)).or_default().push(lane);
            }
            from = from.max(times.end);
        }
    }
    let blocks = |((from, until), lanes): (_, Vec<u32>)| {
        runs(&lanes).into_iter().map(move |lanes| Block {
            lanes,
            times: from..until,
        })
    };
    Lanes {
        bookings,
        gaps: lanes_by_gap.into_iter().flat_map(blocks).collect(),
    }
}

fn runs(lanes: &[u32]) -> Vec<Range<u32>> {
    let runs = lanes.chunk_by(|lane, next| lane + 1 == *next);
    runs.map(|run| run[0]..run[0] + run.len() as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(gpus: u32, times: Range<i64>) -> TimelineEntry {
        TimelineEntry {
            gpus,
            from: Time(times.start),
            until: Time(times.end),
            ..TimelineEntry::default()
        }
    }

    fn block(lanes: Range<u32>, times: Range<i64>) -> Block {
        Block {
            lanes,
            times: Time(times.start)..Time(times.end),
        }
    }

    #[test]
    fn bookings_do_not_overlap_and_gaps_leave_maintenance_out() {
        let entries = [
            entry(1, 0..2),
            entry(1, 0..9),
            entry(2, 0..2),
            entry(3, 2..5),
        ];
        let maintenance = Time(7)..Time(8);
        let laid = lay_out(
            &Vec::from_iter(&entries),
            4,
            4,
            &(Time(1)..Time(10)),
            &[maintenance],
        );
        let blocks: Vec<_> = laid.bookings.into_iter().map(|(_, block)| block).collect();
        assert_eq!(blocks[3..], [block(0..1, 2..5), block(2..4, 2..5)]);
        assert_eq!(
            laid.gaps,
            [
                block(0..1, 5..7),
                block(2..4, 5..7),
                block(0..1, 8..10),
                block(2..4, 8..10),
                block(1..2, 9..10)
            ]
        );
    }

    #[test]
    fn a_node_that_has_lost_gpus_under_its_leases_is_still_drawn() {
        let entries = [entry(8, 0..5), entry(2, 0..5)];
        let laid = lay_out(&Vec::from_iter(&entries), 4, 0, &(Time(0)..Time(9)), &[]);
        assert_eq!((laid.bookings.len(), laid.gaps.len()), (1, 0));
    }
}
