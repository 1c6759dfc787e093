//! How many CPUs and how much memory a request gets on a node, and what that costs the node.

use crate::api::Overhead;

/// A node's CPUs and memory, or some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resources {
    pub milli_cpus: i64,
    /// In mebibytes.
    pub memory: i64,
}

impl Resources {
    /// As a timeline counts them.
    pub(super) fn amounts(self) -> [i64; 2] {
        [self.milli_cpus, self.memory]
    }

    pub(super) fn times(self, factor: i64) -> Self {
        Self {
            milli_cpus: self.milli_cpus * factor,
            memory: self.memory * factor,
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            milli_cpus: self.milli_cpus + other.milli_cpus,
            memory: self.memory + other.memory,
        }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        self.plus(other.times(-1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Want {
    Exactly(i64),
    /// A default, cut down to the GPUs' share of the node so that it strands none of the others.
    AtMost(i64),
}

/// What a guest has: virtual CPUs and mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GuestSize {
    pub cpus: i64,
    pub memory: i64,
}

/// What the runtime takes from a node for a guest, beyond the guest's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct RuntimeCost {
    pub milli_cpus: i64,
    pub milli_cpus_per_cpu: i64,
    pub memory: i64,
    pub memory_per_cpu: i64,
    pub memory_with_gpus: i64,
    pub memory_per_512_gi: i64,
}

const GIBIBYTE: i64 = 1024;
const PAGE_TABLE_UNIT: i64 = 512 * GIBIBYTE;

impl RuntimeCost {
    pub fn cost(&self, guest: GuestSize, gpus: i64) -> Resources {
        let page_tables =
            (guest.memory * self.memory_per_512_gi + PAGE_TABLE_UNIT - 1) / PAGE_TABLE_UNIT;
        let vfio = if gpus > 0 { self.memory_with_gpus } else { 0 };
        Resources {
            milli_cpus: self.milli_cpus + guest.cpus * self.milli_cpus_per_cpu,
            memory: guest.memory
                + self.memory
                + guest.cpus * self.memory_per_cpu
                + vfio
                + page_tables,
        }
    }

    /// The guest that `cpus` and `memory` come to, where its share of the node is `share`.
    pub fn guest(
        &self,
        cpus: Want,
        memory: Want,
        gpus: i64,
        share: Resources,
        cores: i64,
    ) -> GuestSize {
        let cpus = match cpus {
            Want::Exactly(cpus) => cpus,
            Want::AtMost(cpus) => cpus
                .min((share.milli_cpus - self.milli_cpus) / self.milli_cpus_per_cpu.max(1))
                .min(cores)
                .max(1),
        };
        let memory = match memory {
            Want::Exactly(memory) => memory,
            Want::AtMost(memory) => {
                let overhead = self
                    .cost(
                        GuestSize {
                            cpus,
                            memory: share.memory,
                        },
                        gpus,
                    )
                    .memory
                    - share.memory;
                memory.min(((share.memory - overhead) / GIBIBYTE).max(1) * GIBIBYTE)
            }
        };
        GuestSize { cpus, memory }
    }
}

impl From<Overhead> for RuntimeCost {
    fn from(overhead: Overhead) -> Self {
        Self {
            milli_cpus: overhead.milli_cpus,
            milli_cpus_per_cpu: overhead.milli_cpus_per_cpu,
            memory: overhead.memory.0,
            memory_per_cpu: overhead.memory_per_cpu.0,
            memory_with_gpus: overhead.memory_with_gpus.0,
            memory_per_512_gi: overhead.memory_per_512_gi.0,
        }
    }
}
