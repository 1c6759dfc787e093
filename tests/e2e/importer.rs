//! Root disks on a cluster that has a storage class but no CDI. Our importer runs on a real kubelet.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use serde_json::json;

use crate::rig::node::{self, NAME};
use crate::rig::registry::Registry;
use crate::rig::{eventually, until};

#[test]
#[ignore = "needs root and a kubelet: `make test-confined`"]
fn without_cdi_a_root_disk_is_a_volume_of_the_size_asked_for() {
    let (cluster, _node) = node::start(&PathBuf::from(std::env::var_os("TEST_IMAGE").unwrap()));
    let lab = cluster.enter("sandboxes");
    let registry = Registry::start(&cluster.dir, false);
    let image = format!("{}/disk:1", registry.address);
    lab.admin.run_line("qemu-img create -f qcow2 disk 2G").ok();
    lab.admin
        .run_line("qemu-io -c 'write -P 7 0 512' disk")
        .ok();
    lab.admin.ok(&format!("image push ./disk {image}"));

    let is_default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let class = json!({"metadata": {"name": "local", "annotations": is_default}, "provisioner": "kubernetes.io/no-provisioner"});
    lab.api
        .create("/apis/storage.k8s.io/v1/storageclasses", class);
    let add_volume = |name: &str| {
        let dir = cluster.dir.join(name);
        fs::create_dir(&dir).unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local", "hostPath": {"path": dir}});
        lab.api.create(
            "/api/v1/persistentvolumes",
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        dir
    };
    let labels = json!({"nvidia.com/gpu.workload.config": "vm-passthrough", "kubevirt.io/schedulable": "true"});
    lab.api.patch(
        &format!("/api/v1/nodes/{NAME}"),
        json!({"metadata": {"labels": labels}}),
    );
    let values = "image.repository=localhost/glovebox,engineersGroup=engineers,controller.replicas=1,pool.spec.network.unenforced=Allow";
    cluster
        .helm(&format!(
            "install glovebox CHART --create-namespace --wait --set {values}"
        ))
        .ok();
    lab.until_pool_says("1 of 1 node");
    let create = format!("create --gpus 0 --cpus 1 --memory 1Gi --no-workspace --image {image}");

    add_volume("first");
    lab.bob
        .run(&format!("{create} --disk 1Gi"))
        .fails(1, "the image needs a disk of 2Gi");

    // The stand-in's launcher is no pod for a real kubelet.
    lab.script("alice", |script| script.importing = true);
    let volume = add_volume("second");
    lab.alice.ok(&format!("{create} --disk 3Gi --no-wait"));
    let instance = eventually("the VM is started", || {
        lab.get("virtualmachineinstances/alice")
    });
    let disk = fs::File::open(volume.join("disk.img")).unwrap();
    let mut start = [0; 512];
    std::io::Read::read_exact(&mut &disk, &mut start).unwrap();
    let file = disk.metadata().unwrap();
    assert_eq!((start, file.len(), file.uid()), ([7; 512], 3 << 30, 107));
    let claim = instance["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        .as_str()
        .unwrap();
    assert_eq!(
        lab.get(&format!("persistentvolumeclaims/{claim}")).unwrap()["spec"]["volumeName"],
        "second"
    );

    lab.alice.ok("delete");
    until("no claim is left", || {
        lab.api.list(&lab.path("persistentvolumeclaims")).is_empty()
    });
}
