//! Which bytes of a guest's disk go into a saved image, from what `guest/scripts/save.sh` prints.
//!
//! All else is left as zeros: free blocks and the journal, which hold deleted files, and the files that are private.

use std::ops::Range;

use crate::error::{Error, Result};

const SECTOR: u64 = 512;
pub const MEBIBYTE: u64 = 1 << 20;
/// In mebibytes. The guest takes one piece for a sign of life, so a slow link must manage it in a minute.
const LONGEST_PIECE: u64 = 16;
const LARGEST_DISK: u64 = 64 << 40;
/// With these, a file's bytes are not all in the blocks that its extents name.
const UNFIT_FEATURES: [&str; 2] = ["inline_data", "bigalloc"];

#[derive(Debug, PartialEq)]
pub struct DiskMap {
    pub size: u64,
    /// In order, and apart.
    ranges: Vec<Range<u64>>,
}

/// All in sectors or blocks, as the guest gives them.
#[derive(Default)]
pub struct Survey {
    disk_sectors: u64,
    partitions: Vec<Range<u64>>,
    root_start: u64,
    block_size: u64,
    block_count: u64,
    left_out: Vec<Range<u64>>,
    /// Of the block group whose lines are being read.
    has_no_inodes: bool,
    /// It has a journal, and has not yet said where.
    awaits_journal: bool,
}

impl Survey {
    pub fn read(&mut self, line: &str) -> Result<()> {
        let (key, value) = line.split_once(": ").unwrap_or_default();
        let features = value
            .strip_prefix("Filesystem features:")
            .unwrap_or_default();
        if let Some(feature) = UNFIT_FEATURES
            .iter()
            .find(|unfit| features.contains(*unfit))
        {
            return Err(Error::new(format!("its root has the ext4 feature {feature}, with which private files cannot be left out"))
                .hint("use a Debian or Ubuntu image"));
        }
        self.take(key, value).ok_or_else(|| {
            Error::new(format!(
                "cannot read what the guest says of its disk: {line:.80}"
            ))
        })
    }

    fn take(&mut self, key: &str, value: &str) -> Option<()> {
        if key == "fs" {
            return self.take_from_dumpe2fs(value);
        }
        match (key, numbers(value).as_deref()) {
            ("disk", Some(&[sectors])) => self.disk_sectors = sectors,
            ("root", Some(&[start])) => self.root_start = start,
            ("partition", Some(&[start, length])) => self.partitions.push(start..start + length),
            // debugfs gives an extent's level, its number, its place in the file, and then that on the disk.
            ("private", Some(&[_, _, _, _, _, _, first, last, _])) => {
                self.left_out.push(first..last + 1)
            }
            ("journal", Some(&[_, _, _, _, in_file, _, first, last, _])) => {
                self.awaits_journal = false;
                let superblock = u64::from(in_file == 0);
                self.left_out.push(first + superblock..last + 1);
            }
            ("disk" | "root" | "partition" | "private" | "journal", _) => return None,
            // A login script may print anything.
            _ => {}
        }
        Some(())
    }

    fn take_from_dumpe2fs(&mut self, line: &str) -> Option<()> {
        if let Some(size) = line.strip_prefix("Block size:") {
            self.block_size = size.trim().parse().ok().filter(|size| *size <= 65536)?;
        } else if let Some(count) = line.strip_prefix("Block count:") {
            self.block_count = *numbers(count)?.first()?;
        } else if line.starts_with("Journal inode:") {
            self.awaits_journal = true;
        } else if line.starts_with("Group ") {
            self.has_no_inodes = line.contains("INODE_UNINIT");
        } else if let Some(table) = line
            .strip_prefix("  Inode table at ")
            .filter(|_| self.has_no_inodes)
        {
            self.left_out.push(blocks(table.split(' ').next()?)?);
        } else if let Some(list) = line.strip_prefix("  Free blocks:") {
            for free in list.split(',').filter(|free| !free.trim().is_empty()) {
                self.left_out.push(blocks(free)?);
            }
        }
        Some(())
    }

    pub fn map(self) -> Result<DiskMap> {
        let size = self.disk_sectors * SECTOR;
        let root_start = self.root_start * SECTOR;
        let in_bytes = |blocks: &Range<u64>| {
            root_start + blocks.start * self.block_size..root_start + blocks.end * self.block_size
        };
        let root = in_bytes(&(0..self.block_count));
        if root.is_empty() || root.end > size || size > LARGEST_DISK || self.awaits_journal {
            return Err(Error::new(
                "what the guest says of its disk does not add up",
            ));
        }
        let others = self
            .partitions
            .iter()
            .filter(|other| other.start != self.root_start);
        let mut wanted: Vec<_> = others
            .map(|other| other.start * SECTOR..(other.end * SECTOR).min(size))
            .collect();
        wanted.push(root);
        // The partition table, and its copy at the end.
        if let Some(first) = self
            .partitions
            .iter()
            .map(|partition| partition.start)
            .min()
        {
            let last = self
                .partitions
                .iter()
                .map(|partition| partition.end)
                .max()
                .unwrap_or(first);
            wanted.push(0..(first * SECTOR).min(size));
            wanted.push((last * SECTOR).max(size.saturating_sub(MEBIBYTE))..size);
        }
        let left_out = self.left_out.iter().map(in_bytes).collect();
        Ok(DiskMap {
            size,
            ranges: without(merged(wanted), &merged(left_out)),
        })
    }
}

/// Each is small enough to be multiplied by a block's size.
fn numbers(text: &str) -> Option<Vec<u64>> {
    let words = text
        .trim_end()
        .trim_end_matches("Uninit")
        .split([' ', '/', '-']);
    words
        .filter(|word| !word.is_empty())
        .map(|word| word.parse().ok().filter(|&number| number < LARGEST_DISK))
        .collect()
}

/// "7" or "7-9".
fn blocks(text: &str) -> Option<Range<u64>> {
    match numbers(text)?[..] {
        [only] => Some(only..only + 1),
        [first, last] => Some(first..last + 1),
        _ => None,
    }
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    let mut merged = Vec::<Range<u64>>::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// Both are [`merged`].
fn without(ranges: Vec<Range<u64>>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut rest = Vec::new();
    for range in ranges {
        let mut start = range.start;
        for hole in overlapping(holes, &range) {
            rest.push(start..hole.start);
            start = hole.end;
        }
        rest.push(start..range.end);
    }
    merged(rest)
}

fn overlapping<'a>(ranges: &'a [Range<u64>], window: &Range<u64>) -> &'a [Range<u64>] {
    let first = ranges.partition_point(|range| range.end <= window.start);
    let end = ranges.partition_point(|range| range.start < window.end);
    &ranges[first..end]
}

impl DiskMap {
    /// What to ask the guest for, in mebibytes. Fewer and larger reads are worth some bytes that are then dropped.
    pub fn pieces(&self) -> Vec<Range<u64>> {
        let rounded = |range: &Range<u64>| range.start / MEBIBYTE..range.end.div_ceil(MEBIBYTE);
        let cut = |range: Range<u64>| {
            let starts = range.clone().step_by(LONGEST_PIECE as usize);
            starts.map(move |start| start..range.end.min(start + LONGEST_PIECE))
        };
        merged(self.ranges.iter().map(rounded).collect())
            .into_iter()
            .flat_map(cut)
            .collect()
    }

    /// Zeroes what is not to be saved of `bytes`, which are the disk's from `offset` on.
    pub fn scrub(&self, offset: u64, bytes: &mut [u8]) {
        let window = offset..offset + bytes.len() as u64;
        for hole in without(
            vec![window],
            overlapping(&self.ranges, &(offset..offset + bytes.len() as u64)),
        ) {
            bytes[(hole.start - offset) as usize..(hole.end - offset) as usize].fill(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SURVEY: &str = "Welcome: to the lab
disk: 204800
partition: 2048 2048
partition: 4096 196608
root: 4096
fs: Block count:              16384
fs: Free blocks:              16000
fs: Block size:               4096
fs: Journal inode:            8
fs: Group 0: (Blocks 0-8191) csum 0x1 [ITABLE_ZEROED]
fs:   Inode table at 10-19 (+10)
fs:   Free blocks: 100, 300-8191
fs: Group 1: (Blocks 8192-16383) csum 0x2 [INODE_UNINIT, BLOCK_UNINIT]
fs:   Inode table at 20-29 (bg #0 + 20)
fs:   Free blocks: 8192-16383
journal:  0/ 0   1/  1     0 -    49    40 -    89     50 
private:  0/ 0   1/  2     0 -     1   200 -   201      2 Uninit";

    fn map(text: &str) -> Result<DiskMap> {
        let mut survey = Survey::default();
        text.lines().try_for_each(|line| survey.read(line))?;
        survey.map()
    }

    #[test]
    fn free_blocks_the_journal_unused_inodes_and_private_files_are_left_out() {
        let map = map(SURVEY).unwrap();
        let block = |number: u64| 2 * MEBIBYTE + number * 4096;
        assert_eq!(
            map.ranges,
            [
                0..block(20),
                block(30)..block(41),
                block(90)..block(100),
                block(101)..block(200),
                block(202)..block(300),
                99 * MEBIBYTE..100 * MEBIBYTE
            ]
        );
        assert_eq!(map.pieces(), [0..4, 99..100]);
        let mut bytes = [1; 3 * 4096];
        map.scrub(block(99), &mut bytes);
        assert_eq!(bytes, *[[1; 4096], [0; 4096], [1; 4096]].as_flattened());
    }

    #[test]
    fn a_survey_that_is_not_understood_saves_nothing() {
        for (old, new) in [
            ("200 -   201", "200 -   x"),
            ("journal:", "nothing:"),
            ("disk: 204800", "disk: 4096"),
            ("100, 300", "100, 99999999999999999999"),
            ("Welcome: to", "fs: Filesystem features: extent inline_data"),
            ("fs: Block size", "fs: Size"),
        ] {
            assert!(map(&SURVEY.replace(old, new)).is_err(), "{new}");
        }
    }
}
