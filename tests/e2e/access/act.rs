//! The actions of the table. Writes are dry runs, which pass through authorisation and admission and change nothing.

use super::*;

type Answer = Result<Value, Refusal>;

fn write(api: &Api, method: &str, path: &str, body: Value) -> Answer {
    api.request(method, &format!("{path}?dryRun=All"), body)
}

fn on_box(api: &Api, method: &str, rest: &str, body: Value) -> Answer {
    write(
        api,
        method,
        &format!("{GLOVEBOX}/namespaces/sandboxes/sandboxes{rest}"),
        body,
    )
}

/// The stand-in has no guest behind this VM, so any answer of its own means that the call got through.
fn subresource(api: &Api, method: &str, action: &str) -> Answer {
    match api.request(
        method,
        &format!(
            "/apis/subresources.kubevirt.io/v1/namespaces/sandboxes/virtualmachineinstances/box/{action}"
        ),
        Value::Null,
    ) {
        Err((400 | 500, _)) => Ok(Value::Null),
        answer => answer,
    }
}

pub fn pod(api: &Api, namespace: &str, resource: &str) -> Answer {
    let containers = json!([{"name": "c", "image": "c", "resources": {"limits": {resource: "1"}}}]);
    let pod = json!({"metadata": {"name": "p", "labels": {"glovebox.dev/lease": "forged"}}, "spec": {"containers": containers}});
    write(
        api,
        "POST",
        &format!("/api/v1/namespaces/{namespace}/pods"),
        pod,
    )
}

pub fn vm(api: &Api, namespace: &str, kind: &str, devices: Value) -> Answer {
    let instance = json!({"domain": {"devices": devices}});
    let spec = if kind == "VirtualMachine" {
        json!({"runStrategy": "Always", "template": {"spec": instance}})
    } else {
        instance
    };
    let object = json!({"apiVersion": "kubevirt.io/v1", "kind": kind, "metadata": {"name": "v"}, "spec": spec});
    write(
        api,
        "POST",
        &format!("{KUBEVIRT}/namespaces/{namespace}/{}s", kind.to_lowercase()),
        object,
    )
}

pub fn list_sandboxes(api: &Api) -> Answer {
    on_box(api, "GET", "", Value::Null)
}

pub fn see_the_pool(api: &Api) -> Answer {
    api.request("GET", &format!("{GLOVEBOX}/sandboxpools"), Value::Null)
}

pub fn read_the_usage_history(api: &Api) -> Answer {
    api.request("GET", &format!("{GLOVEBOX}/usagerecords"), Value::Null)
}

pub fn write_the_usage_history(api: &Api) -> Answer {
    let spec = json!({"pool": "default"});
    let record = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "UsageRecord", "metadata": {"name": "forged"}, "spec": spec});
    write(api, "POST", &format!("{GLOVEBOX}/usagerecords"), record)
}

pub fn edit_the_pool(api: &Api) -> Answer {
    write(
        api,
        "PATCH",
        &format!("{GLOVEBOX}/sandboxpools/default"),
        json!({"spec": {"lease": {"max": "9d"}}}),
    )
}

pub fn create_in_the_owners_name(api: &Api) -> Answer {
    let spec = json!({"owner": "alice@example.com"});
    on_box(
        api,
        "POST",
        "",
        json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": "new"}, "spec": spec}),
    )
}

pub fn keep_from_being_reclaimed(api: &Api) -> Answer {
    let lease = json!({"keepUntil": "2030-01-01T00:00:00Z"});
    on_box(api, "PATCH", "/box", json!({"spec": {"lease": lease}}))
}

pub fn extend(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"lease": {"duration": "9h"}}}),
    )
}

pub fn share(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"collaborators": [{"name": "bob@example.com"}]}}),
    )
}

pub fn delete(api: &Api) -> Answer {
    on_box(api, "DELETE", "/box", Value::Null)
}

pub fn delete_the_workspace(api: &Api) -> Answer {
    write(api, "DELETE", &LAB.path("workspaces/home"), Value::Null)
}

pub fn hand_over_the_workspace(api: &Api) -> Answer {
    write(
        api,
        "PATCH",
        &LAB.path("workspaces/home"),
        json!({"spec": {"owner": "bob@example.com"}}),
    )
}

pub fn change_the_request(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"change": {"duration": "9h"}}}),
    )
}

pub fn quarantine_a_node(api: &Api) -> Answer {
    write(
        api,
        "PATCH",
        &format!("{GLOVEBOX}/gpunodes/sandboxes-1"),
        json!({"spec": {"quarantine": {}}}),
    )
}

pub fn open_the_console(api: &Api) -> Answer {
    subresource(api, "GET", "console")
}

pub fn reach_ssh(api: &Api) -> Answer {
    subresource(api, "GET", "portforward/22/tcp")
}

pub fn restart(api: &Api) -> Answer {
    subresource(api, "PUT", "reset")
}

pub fn read_the_log(api: &Api) -> Answer {
    let pod = LAB.get("sandboxes/box").unwrap()["status"]["pod"].take();
    api.request(
        "GET",
        &LAB.path(&format!(
            "pods/{}/log?container=guest-console-log",
            pod.as_str().unwrap()
        )),
        Value::Null,
    )
}

pub fn read_the_seed(api: &Api) -> Answer {
    api.request("GET", &LAB.path("secrets/box.seed"), Value::Null)
}

pub fn read_the_user_data(api: &Api) -> Answer {
    let secret = LAB.get("sandboxes/box").unwrap()["spec"]["userDataSecret"].take();
    api.request(
        "GET",
        &LAB.path(&format!("secrets/{}", secret.as_str().unwrap())),
        Value::Null,
    )
}

pub fn secret(api: &Api, name: &str, kind: &str) -> Answer {
    let metadata =
        json!({"name": name, "annotations": {"glovebox.dev/owner": "alice@example.com"}});
    write(
        api,
        "POST",
        &LAB.path("secrets"),
        json!({"metadata": metadata, "type": kind}),
    )
}

pub fn store_user_data_in_the_owners_name(api: &Api) -> Answer {
    secret(api, "new.user-data-1", "glovebox.dev/user-data")
}

pub fn store_the_pools_webhook(api: &Api) -> Answer {
    secret(api, "chat", "Opaque")
}

pub fn create_any_other_secret(api: &Api) -> Answer {
    secret(api, "new.user-data-1", "example.com/other")
}

pub fn end_early(api: &Api) -> Answer {
    let request = json!({"at": "2099-01-01T00:00:00Z"});
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"endRequest": request}}),
    )
}

pub fn put_first(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"promoted": {"reason": "x"}}}),
    )
}

pub fn book_maintenance(api: &Api) -> Answer {
    maintenance_by(api, Value::Null)
}

pub fn maintenance_by(api: &Api, by: Value) -> Answer {
    let maintenance =
        json!([{"from": "2099-01-01T00:00:00Z", "until": "2099-01-02T00:00:00Z", "by": by}]);
    write(
        api,
        "PATCH",
        &format!("{GLOVEBOX}/gpunodes/sandboxes-1"),
        json!({"spec": {"maintenance": maintenance}}),
    )
}

pub fn give_an_order_in_anothers_name(api: &Api) -> Answer {
    let request = json!({"at": "2099-01-01T00:00:00Z", "by": "erin@example.com"});
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"spec": {"endRequest": request}}),
    )
}

pub fn blame_a_deletion_on_another(api: &Api) -> Answer {
    let annotations = json!({"glovebox.dev/deleted-by": "erin@example.com"});
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"metadata": {"annotations": annotations}}),
    )
}

pub fn write_the_status(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box/status",
        json!({"status": {"expiresAt": "2099-01-01T00:00:00Z"}}),
    )
}

pub fn strip_the_finalizer(api: &Api) -> Answer {
    on_box(
        api,
        "PATCH",
        "/box",
        json!({"metadata": {"finalizers": null}}),
    )
}

pub fn edit_the_vm(api: &Api) -> Answer {
    write(
        api,
        "PATCH",
        &LAB.path("virtualmachines/box"),
        json!({"spec": {"runStrategy": "Always"}}),
    )
}

pub fn start_a_gpu_pod(api: &Api) -> Answer {
    pod(api, "team", H100)
}

pub fn start_a_gpu_vm(api: &Api) -> Answer {
    vm(
        api,
        "team",
        "VirtualMachine",
        json!({"gpus": [{"name": "g", "deviceName": H100}]}),
    )
}
