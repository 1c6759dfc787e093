//! A real guest for the KubeVirt stand-in, booted from a Secret's user data with none of the product's code.

use std::fs;
use std::path::{Path, PathBuf};

use super::cli::User;
use super::{Janitor, free_port, until};

pub struct Guest {
    pub ssh_port: u16,
    pub dir: PathBuf,
    _qemu: Janitor,
}

impl Guest {
    pub fn boot(dir: &Path, user_data: &[u8], mac: &str) -> Self {
        let tools = User::new(dir).with("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let disk = PathBuf::from(tools.ok("image build mini").trim());
        for file in ["disk", "kernel", "initrd"] {
            std::os::unix::fs::symlink(disk.with_file_name(file), dir.join(file)).unwrap();
        }
        fs::write(dir.join("user-data"), user_data).unwrap();
        fs::write(dir.join("meta-data"), "instance-id: stand-in\n").unwrap();
        tools.run_line("mkfs.vfat -C -n CIDATA seed 1024").ok();
        tools.run_line("mcopy -i seed user-data meta-data ::").ok();
        let ssh_port = free_port();
        let arguments = format!(
            "-machine q35 -accel tcg -m 512 -nodefaults -display none -kernel kernel -initrd initrd -append console=ttyS0
             -drive if=virtio,file=disk,snapshot=on -drive if=virtio,file=seed,format=raw,readonly=on -device virtio-rng-pci
             -netdev user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{ssh_port}-:22 -device virtio-net-pci,netdev=net,romfile=,mac={mac}
             -chardev socket,id=console,path=console,server=on,wait=off,logfile=console.log -serial chardev:console"
        );
        let qemu = Janitor::running(dir, "qemu-system-x86_64".as_ref(), &arguments);
        until("QEMU starts", || dir.join("console").exists());
        Self { ssh_port, dir: dir.into(), _qemu: qemu }
    }

    pub fn console_log(&self) -> Vec<u8> {
        fs::read(self.dir.join("console.log")).unwrap_or_default()
    }

    /// Its console logs in right after sshd has started.
    pub fn is_up(&self) -> bool {
        String::from_utf8_lossy(&self.console_log()).contains(":~$")
    }
}
