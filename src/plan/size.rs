//! How many CPUs and how much memory a request gets on a node, and what that costs the node.

/// Thousandths of a CPU, and mebibytes.
pub type Host = [i64; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Want {
    Exactly(i64),
    /// A default, cut down to the GPUs' share of the node so that it strands none of the others.
    AtMost(i64),
}

/// What a guest has: virtual CPUs and mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Guest {
    pub cpus: i64,
    pub memory: i64,
}

/// What the runtime takes from a node for a guest, beyond the guest's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overhead {
    pub milli_cpus: i64,
    pub milli_cpus_per_cpu: i64,
    pub memory: i64,
    pub memory_per_cpu: i64,
    pub memory_with_gpus: i64,
    pub memory_per_512_gi: i64,
}

const GIBIBYTE: i64 = 1024;
const PAGE_TABLE_UNIT: i64 = 512 * GIBIBYTE;

impl Overhead {
    pub fn cost(&self, guest: Guest, gpus: i64) -> Host {
        let page_tables =
            (guest.memory * self.memory_per_512_gi + PAGE_TABLE_UNIT - 1) / PAGE_TABLE_UNIT;
        let vfio = if gpus > 0 { self.memory_with_gpus } else { 0 };
        [
            self.milli_cpus + guest.cpus * self.milli_cpus_per_cpu,
            guest.memory + self.memory + guest.cpus * self.memory_per_cpu + vfio + page_tables,
        ]
    }

    /// The guest that `cpus` and `memory` come to, where its share of the node is `share`.
    pub fn guest(&self, cpus: Want, memory: Want, gpus: i64, share: Host, cores: i64) -> Guest {
        let cpus = match cpus {
            Want::Exactly(cpus) => cpus,
            Want::AtMost(cpus) => cpus
                .min((share[0] - self.milli_cpus) / self.milli_cpus_per_cpu.max(1))
                .min(cores)
                .max(1),
        };
        let memory = match memory {
            Want::Exactly(memory) => memory,
            Want::AtMost(memory) => {
                let overhead = self.cost(
                    Guest {
                        cpus,
                        memory: share[1],
                    },
                    gpus,
                )[1] - share[1];
                memory.min(((share[1] - overhead) / GIBIBYTE).max(1) * GIBIBYTE)
            }
        };
        Guest { cpus, memory }
    }
}
