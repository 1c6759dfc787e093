//! cloud-init's NoCloud disk.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use serde_json::json;

use crate::model::Lease;

pub fn disk(lease: &Lease, user_data: &str) -> io::Result<Vec<u8>> {
    let meta_data = json!({"instance-id": lease.id, "local-hostname": lease.key.name}).to_string();
    let mut disk = vec![0; (user_data.len() + (1 << 20)).next_multiple_of(1 << 20)];
    fatfs::format_volume(
        Cursor::new(&mut disk),
        FormatVolumeOptions::new().volume_label(*b"CIDATA     "),
    )?;
    let filesystem = FileSystem::new(Cursor::new(&mut disk), FsOptions::new())?;
    for (name, content) in [("meta-data", &*meta_data), ("user-data", user_data)] {
        filesystem
            .root_dir()
            .create_file(name)?
            .write_all(content.as_bytes())?;
    }
    filesystem.unmount()?;
    Ok(disk)
}
