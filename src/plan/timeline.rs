//! How much of something is free, as a step function of time.

use super::Seconds;

/// `N` amounts that are booked together.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline<const N: usize> {
    /// Each step holds from its time until the next one's. The first starts at the dawn of time, and no
    /// two neighbours are equal. Amounts go below zero when capacity is lost under a holder.
    steps: Vec<(Seconds, [i64; N])>,
}

impl<const N: usize> Timeline<N> {
    pub fn new(capacity: [i64; N]) -> Self {
        Self {
            steps: vec![(Seconds::MIN, capacity)],
        }
    }

    /// Adds `amount` to what is free in `from..until`; a booking adds a negative one.
    pub fn add(&mut self, from: Seconds, until: Seconds, amount: [i64; N]) {
        if from >= until {
            return;
        }
        let first = self.split(from);
        let end = self.split(until);
        for (_, free) in &mut self.steps[first..end] {
            free.iter_mut()
                .zip(amount)
                .for_each(|(free, amount)| *free += amount);
        }
        for boundary in [end, first] {
            if boundary > 0 && self.steps[boundary].1 == self.steps[boundary - 1].1 {
                self.steps.remove(boundary);
            }
        }
    }

    /// The first start in `from..=latest` with `need` free for `length`.
    pub fn earliest(
        &self,
        from: Seconds,
        latest: Seconds,
        length: Seconds,
        need: [i64; N],
    ) -> Option<Seconds> {
        let mut start = None;
        for &(time, free) in &self.steps[self.index(from)..] {
            let time = time.max(from);
            match start {
                Some(start) if time - start >= length => break,
                None if time > latest => return None,
                _ if !covers(free, need) => start = None,
                None => start = Some(time),
                Some(_) => {}
            }
        }
        start
    }

    /// The first moment from `from` on when `need` is not free.
    pub fn free_until(&self, from: Seconds, need: [i64; N]) -> Seconds {
        let short = self.steps[self.index(from)..]
            .iter()
            .find(|(_, free)| !covers(*free, need));
        short.map_or(Seconds::MAX, |&(time, _)| time.max(from))
    }

    /// Each stretch of `from..until`: how long it is, and what is free in it.
    pub fn stretches(
        &self,
        from: Seconds,
        until: Seconds,
    ) -> impl Iterator<Item = (Seconds, [i64; N])> {
        let steps = &self.steps[self.index(from)..];
        let ends = steps[1..]
            .iter()
            .map(move |&(time, _)| time.min(until))
            .chain([until]);
        let within = steps.iter().take_while(move |&&(time, _)| time < until);
        within
            .zip(ends)
            .map(move |(&(time, free), end)| (end - time.max(from), free))
    }

    fn index(&self, time: Seconds) -> usize {
        self.steps.partition_point(|&(start, _)| start <= time) - 1
    }

    fn split(&mut self, time: Seconds) -> usize {
        let index = self.index(time);
        if self.steps[index].0 == time {
            return index;
        }
        self.steps.insert(index + 1, (time, self.steps[index].1));
        index + 1
    }
}

pub fn covers<const N: usize>(free: [i64; N], need: [i64; N]) -> bool {
    free.iter().zip(need).all(|(&free, need)| free >= need)
}
