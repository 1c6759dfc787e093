//! The flags by which `create` and `run` describe a sandbox.

use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;

use crate::api::{Driver, Flavor, Image, Kernel, Preset, PresetGpus, PresetLease, Size, Span};
use crate::client::names;
use crate::client::request::Request;
use crate::error::{Error, Result};
use crate::host::files;
use crate::image;
use crate::model::user_data;

#[derive(clap::Args)]
pub struct SandboxFlags {
    /// One of the pool's templates, for all that is not given here; `glovebox templates` lists them
    #[arg(long, value_name = "NAME", value_parser = catalog_name)]
    template: Option<String>,
    /// How many GPUs [default: 1, or 0 where the pool has none]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=64))]
    gpus: Option<u32>,
    /// The GPU model: words of its name (h100), a PCI id or a resource name [default: any]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// How long, counted from when SSH first answers, such as 90m, 4h or 2d [default: the pool's]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Span>,
    /// Extend the lease by an hour at a time, while it is busy and nobody waits
    #[arg(long)]
    auto_extend: bool,
    /// Virtual CPUs [default: the pool's, for each GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cpus: Option<u32>,
    /// Memory, such as 64Gi; G and GB mean Gi [default: the pool's, for each GPU]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The size of the root disk [default: the pool's]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// A name from `glovebox image list`, an OCI image, or a cloud image's URL or path [default: the pool's]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The NVIDIA driver: a branch (580), an exact version, or none [default: the pool's, with GPUs]
    #[arg(long, value_name = "VERSION", value_parser = driver_version)]
    driver: Option<String>,
    /// Which of its kernel modules; GPUs before Turing need the proprietary ones [default: the pool's, or open]
    #[arg(long, value_name = "FLAVOR", ignore_case = true)]
    driver_flavor: Option<Flavor>,
    /// An option for the nvidia module, as NAME=VALUE; may be repeated
    #[arg(long = "module-option", value_name = "OPTION")]
    module_options: Vec<String>,
    /// Keep GPU counters and perf for root, as distributions do
    #[arg(long)]
    no_profiling: bool,
    /// Tools to install at the first boot: cuda, nsight, docker, kernel-dev, or the pool's own
    #[arg(long = "with", value_name = "TOOLS", value_delimiter = ',', value_parser = catalog_name)]
    tools: Vec<String>,
    /// NFS exports from the pool's catalogue, each at /mnt/NAME unless its entry says otherwise
    #[arg(long = "mount", value_name = "NAMES", value_delimiter = ',', value_parser = catalog_name)]
    mounts: Vec<String>,
    /// A cloud-config, a script or a MIME archive of them for the first boot, merged with glovebox's own; colleagues cannot read it
    #[arg(long, value_name = "FILE")]
    pub user_data: Option<PathBuf>,
    /// On one machine, let the guest reach these TCP ports of its loopback, at 10.0.2.2
    #[arg(long = "host-port", value_name = "PORTS", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    host_ports: Vec<u16>,
    /// A file of public keys; may be repeated [default: your SSH agent's and those in ~/.ssh]
    #[arg(long = "ssh-key", value_name = "FILE")]
    pub ssh_keys: Vec<PathBuf>,
    /// The pool, where several could serve
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
}

#[derive(clap::Args)]
pub struct KernelArguments {
    /// Arguments for the kernel, written as on its command line; may be repeated
    #[arg(long = "kernel-arg", value_name = "ARG", value_parser = kernel_words)]
    lines: Vec<Words>,
}

#[derive(Clone)]
struct Words(Vec<String>);

impl KernelArguments {
    pub fn all(&self) -> Vec<String> {
        self.lines
            .iter()
            .flat_map(|Words(words)| words.clone())
            .collect()
    }
}

/// As the kernel splits them: at blanks, except between double quotes.
fn kernel_words(text: &str) -> Result<Words, String> {
    let mut quoted = false;
    let words = text.split(|c| {
        quoted ^= c == '"';
        c == ' ' && !quoted
    });
    let words: Vec<_> = words
        .map(|word| word.replace('"', ""))
        .filter(|word| !word.is_empty())
        .collect();
    let is_plain = |word: &String| {
        word.len() <= 256
            && word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && word
                .chars()
                .all(|c| matches!(c, ' '..='~') && !"'\\".contains(c))
    };
    if quoted || words.is_empty() || !words.iter().all(is_plain) {
        return Err(r#"write it like nokaslr or 'dyndbg="file nv.c +p"': in ASCII, up to 256 characters, with no backslash or single quote"#.into());
    }
    Ok(Words(words))
}

pub fn driver_version(text: &str) -> Result<String, String> {
    let text = text.trim().to_lowercase();
    let fits = |(index, part): (usize, &str)| {
        part.bytes().all(|digit| digit.is_ascii_digit())
            && matches!((index, part.len()), (0, 3 | 4) | (1 | 2, 1..=3))
    };
    if text == Driver::NONE || text.split('.').enumerate().all(fits) {
        return Ok(text);
    }
    Err("write a branch such as 580, a version such as 580.65.06, or none; --driver-flavor picks open or proprietary".into())
}

pub fn catalog_name(text: &str) -> Result<String, String> {
    names::name(&text.trim().to_lowercase())
}

fn once_each(names: &[String]) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    names
        .iter()
        .filter(|name| seen.insert(*name))
        .cloned()
        .collect()
}

impl SandboxFlags {
    /// `request`, with what these flags say in place of what it does.
    pub fn over(&self, mut request: Request, kernel: Option<Kernel>) -> Result<Request> {
        if self.gpus == Some(0) && self.model.is_some() {
            return Err(Error::new("--model asks for GPUs, and --gpus 0 for none")
                .hint("leave one of them out"));
        }
        let driver = Driver {
            version: self.driver.clone(),
            flavor: self.driver_flavor,
            profiling: self.no_profiling.then_some(false),
            module_options: self.module_options.clone(),
        };
        let asked = Preset {
            pool: self.pool.clone(),
            gpus: PresetGpus {
                count: self.gpus,
                model: self.model.clone(),
            },
            cpus: self.cpus,
            memory: self.memory,
            disk: self.disk,
            image: self.image.as_deref().map(image_source).transpose()?,
            kernel,
            driver: Some(driver).filter(|driver| *driver != Driver::default()),
            tools: once_each(&self.tools),
            mounts: once_each(&self.mounts),
            host_ports: self.host_ports.clone(),
            lease: PresetLease {
                duration: self.duration,
                auto_extend: self.auto_extend.then_some(true),
                ..PresetLease::default()
            },
            ..Preset::default()
        };
        if self.template.is_some() {
            // Being a flag, it wins over a file or an earlier request too.
            request.template = self.template.clone();
            request.defaults = std::mem::take(&mut request.asked).or(request.defaults);
        }
        request.asked = asked.or(request.asked);
        if let Some(file) = &self.user_data {
            request.rest.user_data = read_user_data(file)?;
            request.rest.user_data_secret = None;
        }
        if !self.ssh_keys.is_empty() {
            request.rest.ssh_keys.clear();
        }
        Ok(request)
    }
}

fn read_user_data(file: &Path) -> Result<String> {
    // Twice the limit, since it may be in UTF-16.
    let text = files::read_text_up_to(file, 2 * user_data::MOST_BYTES as u64 + 2)?;
    user_data::check(&text).map(|()| text)
}

/// Whether `--kernel` names files, as against an entry of the catalogue or an OCI image.
pub fn is_kernel_path(text: &str) -> bool {
    text.starts_with(['/', '.', '~'])
        || text.starts_with("guest:")
        || text.ends_with(".deb")
        || text.ends_with(".rpm")
        || Path::new(text).exists()
}

pub fn kernel(source: Option<&str>, args: Vec<String>) -> Option<Kernel> {
    let source = source.map(|text| {
        text.trim_start_matches("docker://")
            .trim_start_matches("oci://")
            .to_owned()
    });
    let (name, reference) = if source
        .as_ref()
        .is_some_and(|text| text.contains(['/', ':']))
    {
        (None, source)
    } else {
        (source, None)
    };
    Some(Kernel {
        name,
        reference,
        args,
    })
    .filter(|kernel| *kernel != Kernel::default())
}

pub fn image_source(text: &str) -> Result<Image> {
    let path = Path::new(text);
    let looks_like_a_file = text.starts_with(['/', '.', '~'])
        || path
            .extension()
            .is_some_and(|ending| ["qcow2", "img", "raw"].iter().any(|known| ending == *known))
        || text.contains('/') && path.is_file();
    let mut image = Image::default();
    match text.split_once("://") {
        Some(("docker" | "oci", reference)) => image.reference = Some(reference.into()),
        Some(("http" | "https" | "file", _)) => image.url = Some(text.into()),
        Some((scheme, _)) => {
            return Err(Error::new(format!("cannot fetch an image over {scheme}"))
                .hint("give an http or https URL"));
        }
        None if looks_like_a_file => image.url = Some(image::file_url(path)?),
        None if text.contains(['/', ':']) => image.reference = Some(text.into()),
        None => image.name = Some(text.into()),
    }
    Ok(image)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_tests::text_with;

    #[test]
    fn kernel_arguments_are_split_as_the_kernel_does() {
        let words = |text| kernel_words(text).map(|Words(words)| words);
        assert_eq!(
            words(r#" nokaslr dyndbg="file a.c +p" memmap=4G$12G"#).unwrap(),
            ["nokaslr", "dyndbg=file a.c +p", "memmap=4G$12G"]
        );
        for bad in ["", "a='b'", "a=\"b", "a\nb", "a\\b", "--", "é"] {
            assert!(words(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_driver_is_a_branch_a_version_or_none() {
        assert!(
            ["580", "580.65.06", "None"]
                .iter()
                .all(|good| driver_version(good).is_ok())
        );
        assert!(
            ["", "58", "580-open", "580.", "580.1.2.3", "latest"]
                .iter()
                .all(|bad| driver_version(bad).is_err())
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn kernel_arguments_read_back_from_their_command_line(text in text_with(&["a", "=", " ", "\"", "$", "b.c"])) {
            if let Ok(Words(words)) = kernel_words(&text) {
                assert_eq!(kernel_words(&crate::policy::kernel::command_line(&words)).unwrap().0, words);
            }
        }

        #[test]
        fn an_image_has_one_source(text in text_with(&["://", "https", "oci", "/", ":", "a", ".img"])) {
            if let Ok(Image { name, reference, url }) = image_source(&text) {
                assert_eq!([name, reference, url].iter().flatten().count(), 1);
            }
        }

        #[test]
        fn a_driver_version_is_safe_in_a_script(text in text_with(&["580", ".", "none", " "])) {
            assert!(driver_version(&text).unwrap_or_default().chars().all(|c| c.is_ascii_alphanumeric() || c == '.'));
        }
    }
}
