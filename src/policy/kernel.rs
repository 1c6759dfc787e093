//! Which kernel a sandbox boots, and with what arguments.

use crate::api::{Booking, CatalogKernel, Driver, Kernel, PoolSpec, SandboxSpec};
use crate::model::Unsupported;
use crate::text::listed;

/// A kernel that a hypervisor boots directly.
pub struct ExternalKernel {
    pub reference: String,
    pub arguments: String,
}

pub fn external(
    spec: &SandboxSpec,
    pool: &PoolSpec,
) -> Result<Option<ExternalKernel>, Unsupported> {
    let (reference, first, own) = match &spec.kernel {
        Some(Kernel {
            reference: Some(reference),
            args,
            ..
        }) => (reference.as_str(), &[][..], args),
        Some(Kernel {
            name: Some(name),
            args,
            ..
        }) => {
            let (reference, entry) =
                catalog_kernel(pool, name, |entry| entry.reference.as_deref())?;
            (reference, &entry.args[..], args)
        }
        _ => return Ok(None),
    };
    Ok(Some(ExternalKernel {
        reference: reference.into(),
        arguments: command_line(&[first, own].concat()),
    }))
}

/// The entry of this name, and the field of it that the runtime can use.
fn catalog_kernel<'a>(
    pool: &'a PoolSpec,
    name: &str,
    field: impl Fn(&'a CatalogKernel) -> Option<&'a str>,
) -> Result<(&'a str, &'a CatalogKernel), Unsupported> {
    let usable = || {
        pool.catalog
            .kernels
            .iter()
            .filter_map(|entry| Some((field(entry)?, entry)))
    };
    usable()
        .find(|(_, entry)| entry.name == name)
        .ok_or_else(|| {
            let known = Some(listed(usable().map(|(_, entry)| &entry.name)))
                .filter(|known| !known.is_empty());
            Unsupported::UnknownKernel {
                name: name.into(),
                known: known.unwrap_or("none".into()),
            }
        })
}

pub fn runtime_class<'a>(spec: &SandboxSpec, pool: &'a PoolSpec) -> Result<&'a str, Unsupported> {
    match spec
        .kernel
        .as_ref()
        .map(|kernel| (&kernel.name, &kernel.reference))
    {
        Some((_, Some(_))) => Err(Unsupported::KataKernel),
        Some((Some(name), _)) => catalog_kernel(pool, name, |entry| entry.runtime_class.as_deref())
            .map(|(class, _)| class),
        _ => Ok(&pool.kata.runtime_class),
    }
}

/// The sandbox's own, after the profiling option if the pool allows that.
pub fn allowed_arguments(
    spec: &SandboxSpec,
    pool: &PoolSpec,
    booking: &Booking,
) -> Result<Vec<String>, Unsupported> {
    let allowed = &pool.kata.allowed_kernel_args;
    // Kata splits on blanks, so each word counts by itself.
    let key_of = |word: &str| word.split('=').next().unwrap_or(word).to_owned();
    let own: Vec<_> = spec
        .kernel
        .iter()
        .flat_map(|kernel| &kernel.args)
        .flat_map(|argument| argument.split_whitespace())
        .collect();
    if let Some(key) = own
        .iter()
        .map(|word| key_of(word))
        .find(|key| !allowed.contains(key))
    {
        return Err(Unsupported::KataArgument {
            key,
            allowed: if allowed.is_empty() {
                "none".into()
            } else {
                listed(allowed)
            },
        });
    }
    let profiling = booking
        .driver
        .as_ref()
        .filter(|driver| driver.profiles())
        .map(|_| format!("nvidia.{}", Driver::PROFILING_OPTION));
    let profiling = profiling.filter(|option| {
        allowed.contains(&key_of(option)) && own.iter().all(|word| key_of(word) != key_of(option))
    });
    Ok(profiling
        .into_iter()
        .chain(own.into_iter().map(Into::into))
        .collect())
}

/// Arguments as the kernel reads them from one line.
pub fn command_line(arguments: &[String]) -> String {
    let word = |argument: &String| {
        if argument.contains(' ') {
            format!("\"{argument}\"")
        } else {
            argument.clone()
        }
    };
    arguments.iter().map(word).collect::<Vec<_>>().join(" ")
}
