//! A real `mini` guest, booted from user data with none of the product's code.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::cli::User;
use super::{Janitor, until};

/// Where a guest finds the one loopback port that it may reach.
pub const FORWARDED: &str = "10.0.2.100:3128";

pub const ENDPOINT_PORT: u16 = 7117;

#[derive(Clone, Default)]
pub struct Extras {
    /// A loopback port that the guest reaches at [`FORWARDED`].
    pub forward: Option<u16>,
    /// More for QEMU, before its other devices.
    pub machine: String,
    /// The same, after them.
    pub devices: String,
    /// One more kernel argument.
    pub argument: String,
}

pub struct Guest {
    pub ssh_port: u16,
    pub endpoint_port: u16,
    pub dir: PathBuf,
    _qemu: Janitor,
}

/// The directory of the `mini` image.
pub fn mini(user: &User) -> PathBuf {
    PathBuf::from(user.ok("image build mini").trim())
        .parent()
        .unwrap()
        .into()
}

impl Guest {
    pub fn boot(dir: &Path, user_data: &[u8], mac: &str, extras: &Extras) -> Self {
        let tools = User::new(dir).with("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let image = mini(&tools);
        for file in ["disk", "kernel", "initrd"] {
            std::os::unix::fs::symlink(image.join(file), dir.join(file)).unwrap();
        }
        fs::write(dir.join("user-data"), user_data).unwrap();
        fs::write(dir.join("meta-data"), "instance-id: stand-in\n").unwrap();
        tools.run_line("mkfs.vfat -C -n CIDATA seed 1024").ok();
        tools.run_line("mcopy -i seed user-data meta-data ::").ok();

        let forward = extras.forward.map_or(String::new(), |port| {
            let relay = format!(
                "#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/{port}\ncat <&3 &\ncat >&3\nkill $!\n"
            );
            fs::write(dir.join("relay"), relay).unwrap();
            fs::set_permissions(dir.join("relay"), fs::Permissions::from_mode(0o755)).unwrap();
            format!(",guestfwd=tcp:{FORWARDED}-cmd:./relay")
        });
        let [ssh_port, endpoint_port] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|held| held.local_addr().unwrap().port());
        let Extras {
            machine,
            devices,
            argument,
            ..
        } = extras;
        let arguments = format!(
            "-machine q35 -accel tcg -m 512 -nodefaults -display none {machine} -kernel kernel -initrd initrd
             -append console=ttyS0+norandmaps+{argument} -monitor unix:monitor,server=on,wait=off
             -drive if=none,id=root,file=disk,snapshot=on -device virtio-blk-pci,drive=root
             -drive if=none,id=seed,file=seed,format=raw,readonly=on -device virtio-blk-pci,drive=seed
             -device virtio-rng-pci -device virtio-net-pci,netdev=net,romfile=,mac={mac}
             -netdev user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{ssh_port}-:22,hostfwd=tcp:127.0.0.1:{endpoint_port}-:{ENDPOINT_PORT}{forward}
             -chardev socket,id=console,path=console,server=on,wait=off,logfile=console.log -serial chardev:console {devices}"
        );
        let word = |word: &str| {
            if word.starts_with("console=") {
                word.replace('+', " ")
            } else {
                word.into()
            }
        };
        let qemu = Janitor::running_words(
            dir,
            "qemu-system-x86_64".as_ref(),
            arguments.split_whitespace().map(word).collect(),
        );
        until("QEMU starts", || dir.join("console").exists());
        Self {
            ssh_port,
            endpoint_port,
            dir: dir.into(),
            _qemu: qemu,
        }
    }

    pub fn console_log(&self) -> Vec<u8> {
        fs::read(self.dir.join("console.log")).unwrap_or_default()
    }

    /// Its console logs in right after sshd has started.
    pub fn is_up(&self) -> bool {
        let log = String::from_utf8_lossy(&self.console_log()).into_owned();
        log.rsplit("] Linux version ")
            .next()
            .is_some_and(|boot| boot.contains(":~$") && !boot.contains("Kernel panic"))
    }

    /// QEMU takes its sockets with it.
    pub fn is_off(&self) -> bool {
        !self.dir.join("monitor").exists()
    }

    pub fn reset(&self) {
        let mut monitor =
            std::os::unix::net::UnixStream::connect(self.dir.join("monitor")).unwrap();
        monitor.write_all(b"system_reset\n").unwrap();
        // QEMU drops what it has not read when its client goes.
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}
