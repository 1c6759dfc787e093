//! What a runtime cannot do, with the reason and the alternative.

use crate::api::Size;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unsupported {
    #[error(
        "a cluster cannot boot a file of your machine; `glovebox image push` makes an OCI image of it"
    )]
    LocalFile,
    #[error(
        "an image from a URL needs CDI volumes, which this pool lacks; give an OCI image, or a name from `glovebox image list`"
    )]
    UrlWithoutCdi,
    #[error(
        "this pool's root disks are no volumes, and so cannot be given a size; leave the size out, and keep large files in /workspace"
    )]
    DiskSize,
    #[error(
        "only on one machine can a guest be let in to its host's ports; on a cluster, the pool's network.egress opens a way"
    )]
    HostPorts,
    #[error(
        "this pool's root disks are no volumes, and so cannot be kept; `glovebox image save IMAGE` keeps what is on one"
    )]
    KeepRoot,
    #[error(
        "this guest was made by an earlier version of glovebox, and its root disk cannot be kept; `glovebox image save IMAGE` keeps what is on it"
    )]
    KeepOldRoot,
    #[error(
        "Kata has no root disk to keep or to save; put what you need in a container image, or use a KubeVirt pool"
    )]
    KataRoot,
    #[error("a guest needs at least {0} of memory")]
    TooLittleMemory(Size),
    #[error("the mini image has no cloud-init to read user data; use the image debian")]
    UserDataOnMini,
    #[error("the mini image's kernel cannot take a GPU driver; use the image debian")]
    DriverOnMini,
    #[error(
        "a slice works only with the vGPU driver that suits its host; leave the driver out, or lease a whole GPU"
    )]
    DriverOnSlice,
    #[error("this pool's hosts allow no profiling on a slice; lease a whole GPU")]
    ProfilingOnSlice,
    #[error(
        "a guest can have only one slice of the type {0}; ask for one, for a larger type, or for whole GPUs"
    )]
    SeveralSlices(String),
    #[error(
        "this pool has only slices of GPUs, which you get only by name; give one of these as the model: {0}"
    )]
    OnlySlices(String),
    #[error("the pool has no kernel called {name} for this runtime; it has: {known}")]
    UnknownKernel { name: String, known: String },
    #[error("Kata runs container images, not disks; give an OCI reference")]
    KataDisk,
    #[error(
        "Kata's kernels are installed on the nodes; give a name from the pool's catalogue, or use a KubeVirt pool for your own"
    )]
    KataKernel,
    #[error("this Kata pool does not allow the kernel argument {key}; it allows: {allowed}")]
    KataArgument { key: String, allowed: String },
    #[error(
        "Kata's driver is built into its guest, which loads no modules; use a KubeVirt pool for other drivers and modules"
    )]
    KataDriver,
    #[error(
        "Kata runs no cloud-init, and so takes no {0}; put what you need in the image, or use a KubeVirt pool"
    )]
    KataSetup(&'static str),
    #[error(
        "Kata has no serial console; `glovebox ssh` needs no network, and `glovebox logs` has the container's output"
    )]
    KataConsole,
    #[error(
        "this Kata pool does not ask its guests whether they are busy, and so cannot extend a lease by itself; an administrator can set its kata.activity"
    )]
    KataAutoExtend,
}
