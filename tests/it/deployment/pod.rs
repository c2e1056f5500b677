//! Does a kubelet's work for valetkey's container: makes its volumes, and runs the image with them.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::cluster::Cluster;
use super::containers::{Container, IMAGE, set_mode};
use crate::harness::{Home, Sidecar, eventually};

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).expect(name)
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["initContainers"]).chain(items(&spec["containers"]))
}

#[track_caller]
fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub struct Pod {
    _container: Container,
    pub sidecar: Sidecar,
}

impl Pod {
    /// Returns once every probe passes. Only the ports differ from `spec`: they are free ones on loopback.
    pub async fn start(cluster: &Cluster, namespace: &str, spec: &Value) -> Pod {
        let home = Home::new();
        for volume in items(&spec["volumes"]) {
            let folder = home.path(string(&volume["name"]));
            fs::create_dir(&folder).unwrap();
            set_mode(&folder, if volume["emptyDir"].is_object() { 0o777 } else { 0o755 });
            for (name, content) in files(cluster, namespace, spec, volume) {
                fs::write(folder.join(name), content).unwrap();
            }
        }

        let container = containers(spec).find(|container| container["name"] == "valetkey").unwrap();
        let (handle, process) = Container::run(&run_arguments(cluster, container, &home));
        let sidecar = Sidecar::attach(process, home.clone(), home.path("valetkey-keys")).await;

        let admin = string(&named(&container["env"], "VALETKEY_ADMIN_LISTEN")["value"]);
        let probes = ["startupProbe", "livenessProbe", "readinessProbe"];
        for probe in probes.iter().filter_map(|probe| container[probe].get("httpGet")) {
            let port = &named(&container["ports"], string(&probe["port"]))["containerPort"];
            assert_eq!(admin, format!("0.0.0.0:{port}"));
            let path = string(&probe["path"]);
            eventually(path, async || sidecar.admin_get(path).await.0 == 200).await;
        }
        assert!(!sidecar.logs().contains("VALETKEY_"), "a setting is unknown: {}", sidecar.logs());
        Pod { _container: handle, sidecar }
    }
}

fn run_arguments(cluster: &Cluster, container: &Value, home: &Home) -> Vec<String> {
    let security = &container["securityContext"];
    let mut arguments = vec![
        "--network=host".to_owned(),
        "--cap-drop=ALL".to_owned(),
        "--image-volume=ignore".to_owned(),
        "--read-only-tmpfs=false".to_owned(),
        format!("--read-only={}", security["readOnlyRootFilesystem"]),
        format!("--user={}:{}", security["runAsUser"], security["runAsGroup"]),
        "--env=KUBERNETES_SERVICE_HOST=127.0.0.1".to_owned(),
        format!("--env=KUBERNETES_SERVICE_PORT={}", cluster.port),
    ];
    for variable in items(&container["env"]) {
        let (name, value) = (string(&variable["name"]), variable["value"].as_str().unwrap_or(""));
        let value = if name.ends_with("_LISTEN") { "127.0.0.1:0" } else { value };
        arguments.push(format!("--env={name}={value}"));
    }
    for mount in items(&container["volumeMounts"]) {
        let (source, target) = (home.path(string(&mount["name"])), string(&mount["mountPath"]));
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        arguments.push(format!("--volume={}:{target}:{access}", source.display()));
    }
    arguments.push(IMAGE.to_owned());
    arguments.extend(items(&container["args"]).map(|argument| string(argument).to_owned()));
    arguments
}

/// The names and contents of a volume's files.
fn files(
    cluster: &Cluster,
    namespace: &str,
    spec: &Value,
    volume: &Value,
) -> Vec<(String, Vec<u8>)> {
    let data = |kind: &str, name: &Value, decode: fn(&str) -> Vec<u8>| {
        let object = cluster.get(namespace, &format!("{kind}/{}", string(name))).unwrap();
        let entries = object["data"].as_object().unwrap().iter();
        entries.map(|(name, content)| (name.clone(), decode(string(content)))).collect()
    };
    if let Some(source) = volume.get("configMap") {
        return data("configmap", &source["name"], |text| text.into());
    }
    if let Some(source) = volume.get("secret") {
        return data("secret", &source["secretName"], |text| BASE64_STANDARD.decode(text).unwrap());
    }
    let projected = |source: &Value| {
        let (path, content) = if let Some(token) = source.get("serviceAccountToken") {
            let account = string(&spec["serviceAccountName"]);
            (&token["path"], cluster.token(namespace, account, &[]).into_bytes())
        } else if let Some(certificates) = source.get("configMap") {
            assert_eq!(certificates["name"], "kube-root-ca.crt");
            (&certificates["items"][0]["path"], fs::read(cluster.certificates()).unwrap())
        } else {
            (&source["downwardAPI"]["items"][0]["path"], namespace.into())
        };
        (string(path).to_owned(), content)
    };
    items(&volume["projected"]["sources"]).map(projected).collect()
}
