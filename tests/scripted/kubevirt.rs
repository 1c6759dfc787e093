//! A KubeVirt whose guests answer as soon as they are started, and are gone as soon as they are deleted.

use serde_json::json;

use super::store::{Address, Answer, Store};

fn instance_of(vm: &Address) -> Address {
    Address {
        plural: "virtualmachineinstances".into(),
        ..vm.clone()
    }
}

pub fn start(store: &mut Store, vm: &Address) -> Answer {
    let labels = store.get(vm)?["metadata"]["labels"].take();
    let instance = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": vm.name, "labels": labels},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    store.create(&instance_of(vm), instance)
}

pub fn delete(store: &mut Store, vm: &Address) -> Answer {
    store.delete(&instance_of(vm)).ok();
    store.delete(vm)
}
