//! The chart on a real API server, under the `restricted` Pod Security level.

use serde_json::{Value, json};

use crate::deployment::cluster::Cluster;
use crate::deployment::manual::example;
use crate::deployment::pod::{Pod, items};
use crate::deployment::programs::Run;
use crate::harness::{Agent, Era, Mock, assert_mentions, repository, text};
use crate::sign_in::vendor::Vendor;

const NAMESPACE: &str = "agents";

struct Release(Cluster);

impl Release {
    fn on_new_cluster() -> Release {
        let cluster = Cluster::start();
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": NAMESPACE, "labels": labels});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        cluster.apply(&namespace.to_string());
        Release(cluster)
    }

    /// Installs or upgrades. A later set of values wins.
    fn install(&self, base: &str, values: Value) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, base).unwrap();
        let mut helm = self.0.helm();
        helm.args(["upgrade", "--install", "--reset-values", "triage"]);
        helm.arg(repository("helm/valetkey")).args(["--namespace", NAMESPACE]);
        helm.arg("--values").arg(file.path()).args(["--values", "-"]);
        helm.input(&values.to_string()).succeeds();
    }

    fn helm(&self, command: &str) {
        self.0.helm().args([command, "triage", "--namespace", NAMESPACE]).succeeds();
    }

    fn kubectl(&self, arguments: &[&str]) -> String {
        self.0.kubectl().args(["--namespace", NAMESPACE]).args(arguments).succeeds()
    }

    fn secret(&self, name: &str, key: &str, value: &str) {
        self.kubectl(&[
            "create",
            "secret",
            "generic",
            name,
            &format!("--from-literal={key}={value}"),
        ]);
    }

    /// The spec of each workload's pod, once the API server has admitted it.
    fn pods(&self) -> Vec<Value> {
        let workloads = self.kubectl(&["get", "deployments,jobs", "--output=json"]);
        let workloads: Value = serde_json::from_str(&workloads).unwrap();
        let admit = |workload: &Value| {
            let spec = &workload["spec"]["template"]["spec"];
            let metadata = json!({"name": "trial", "namespace": NAMESPACE});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            let mut create = self.0.kubectl();
            create.args(["create", "--dry-run=server", "--output=json", "--filename=-"]);
            let admitted = create.input(&pod.to_string()).succeeds();
            serde_json::from_str::<Value>(&admitted).unwrap()["spec"].take()
        };
        items(&workloads["items"]).map(admit).collect()
    }

    async fn start_pod(&self) -> Pod {
        Pod::start(&self.0, NAMESPACE, &self.pods()[0]).await
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn every_mode_is_admitted_and_no_other_container_mounts_what_is_valetkeys() {
    let release = Release::on_new_cluster();
    let everything = "{secrets: [a.b], store: {seedSecret: seed, keySecret: key}}";
    for (values, count) in [
        (json!({}), 1),
        (json!({"mode": "job", "signIn": {"enabled": true}}), 2),
        (json!({"mode": "job", "agent": {"image": "another"}}), 1),
        (json!({"mode": "shared", "shared": {"ingress": {"host": "valetkey.example.com"}}}), 1),
        (json!({"mode": "library"}), 0),
    ] {
        release.install(everything, values);
        let pods = release.pods();
        assert_eq!(pods.len(), count);
        let containers = pods.iter().flat_map(|pod| items(&pod["containers"]));
        for agent in containers.filter(|container| container["name"] != "valetkey") {
            let key_folder = json!({
                "name": "valetkey-keys",
                "subPath": "default",
                "mountPath": "/run/valetkey/default",
                "readOnly": true,
            });
            let home = json!({"name": "agent-home", "mountPath": "/home/agent"});
            assert_eq!(agent["volumeMounts"], json!([home, key_folder]));
        }
    }

    let account = format!("--as=system:serviceaccount:{NAMESPACE}:triage-valetkey");
    let can = |verb: &str, object: &str| {
        let mut ask = release.0.kubectl();
        ask.args(["auth", "can-i", verb, object, "--namespace", NAMESPACE, &account]);
        ask.output().unwrap().status.success()
    };
    assert!(can("patch", "secrets/triage-valetkey-store"));
    assert!(can("patch", "leases/triage-valetkey-store"));
    assert!(!can("get", "secrets/seed") && !can("list", "secrets") && !can("create", "secrets"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kubernetes and the image"]
async fn the_pod_of_the_manuals_example_makes_a_call() {
    let server = Mock::http(Era::Modern);
    let release = Release::on_new_cluster();
    release.secret("github", "token", "token-0123456789abcdef");
    let config = json!({"mcp": {"github": {"url": server.url()}}, "read_only": false});
    release.install(&example("kubernetes.md", "# values.yaml"), json!({"config": config}));

    let pod = release.start_pod().await;
    let agent = pod.sidecar.connect("claude", "/mcp", Era::Modern).await;
    assert_eq!(text(&agent.call("github_echo", json!({})).await), "ran echo");
    let call = server.sees("tools/call").await;
    assert_eq!(call.header("authorization"), Some("Bearer token-0123456789abcdef"));
    assert!(pod.sidecar.home.path("valetkey-keys/claude/claude.json").exists());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kubernetes and the image"]
async fn a_sign_in_outlasts_upgrade_rollback_and_uninstall() {
    let vendor = Vendor::start();
    let release = Release::on_new_cluster();
    release.secret("seed", "acme.json", &vendor.record().to_string());
    release.secret("store-key", "key", &"5a".repeat(32));
    let values = json!({
        "config": {"mcp": {"acme": {"type": "remote", "url": vendor.url("/mcp")}}},
        "store": {"seedSecret": "seed", "keySecret": "store-key"},
    })
    .to_string();
    // The vendor takes each refresh token once, so a pod can only go on from what the last one saved.
    let assert_signed_in = async || {
        vendor.expire();
        let mut pod = release.start_pod().await;
        let agent = pod.sidecar.agent(Era::Modern).await;
        assert_eq!(text(&agent.call("acme_read_notes", json!({})).await), "buy milk");
        pod.sidecar.stop().await.success();
    };

    release.install(&values, json!({}));
    assert_signed_in().await;
    release.install(&values, json!({"mode": "job"}));
    assert_signed_in().await;
    release.helm("rollback");
    assert_signed_in().await;
    release.helm("uninstall");
    assert!(release.pods().is_empty());
    release.install(&values, json!({}));
    assert_signed_in().await;
    assert_eq!(vendor.token_requests(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kubernetes and the image"]
async fn shared_replicas_accept_one_service_account_and_refuse_another() {
    let server = Mock::http(Era::Legacy);
    let release = Release::on_new_cluster();
    let values = json!({"config": {"mcp": {"db": server.entry()}}});
    release.install(&example("kubernetes.md", "# shared.yaml"), values);
    for account in ["triage", "other"] {
        release.kubectl(&["create", "serviceaccount", account]);
    }
    let token = |account, options| release.0.token(NAMESPACE, account, options);
    let (first, second) = (release.start_pod().await, release.start_pod().await);

    let key = token("triage", &["--audience=valetkey"]);
    let mut agent = Agent::new(&first.sidecar.url("/mcp"), &key, Era::Legacy).connect().await;
    agent.url = second.sidecar.url("/mcp");
    assert_eq!(text(&agent.call("db_echo", json!({})).await), "ran echo");
    let line = second.sidecar.audited("tool", "echo").await;
    assert_eq!(line["agent"], "triage");
    assert_eq!(line["subject"], "system:serviceaccount:agents:triage");

    for (key, reason) in [
        (token("other", &["--audience=valetkey"]), "does not accept the sub"),
        (token("triage", &[]), "does not accept the audience"),
    ] {
        agent.key = key;
        assert_eq!(agent.begin("tools/list", json!({})).await.status, 401);
        assert_mentions(&second.sidecar.logged(reason).await, &["matches no agent"]);
    }
}
