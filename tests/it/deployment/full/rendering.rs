//! What the chart renders, and the values that it refuses.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::deployment::manual::example;
use crate::deployment::pod::named;
use crate::deployment::programs::Run;
use crate::harness::peers::installed;
use crate::harness::{Era, Home, Mock, assert_mentions, eventually, repository};

fn template(release: &str, chart: &Path, values: &Value) -> Command {
    let mut helm = Command::new(installed("kubernetes/bin/helm"));
    helm.args(["template", release]).arg(chart).args(["--values", "-"]).input(&values.to_string());
    helm
}

fn render(release: &str, chart: &Path, values: &Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&template(release, chart, values).succeeds()).unwrap()
}

#[track_caller]
fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).expect(kind)
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_renders_the_same_each_time_and_holds_no_secret_or_lease() {
    let chart = repository("helm/valetkey");
    Command::new(installed("kubernetes/bin/helm"))
        .args(["lint", "--strict"])
        .arg(&chart)
        .succeeds();
    for mode in ["deployment", "job", "shared"] {
        let values = json!({"mode": mode, "podMonitor": {"enabled": true, "labels": {"a": "b"}}});
        let objects = render("triage", &chart, &values);
        assert_eq!(objects, render("triage", &chart, &values));
        assert!(
            objects.iter().all(|object| object["kind"] != "Secret" && object["kind"] != "Lease")
        );

        let pod = objects.iter().find_map(|object| object["spec"].get("template")).unwrap();
        let selected = &of_kind(&objects, "PodMonitor")["spec"]["selector"]["matchLabels"];
        assert_eq!(*selected, json!({"valetkey/instance": "triage-valetkey"}));
        assert_eq!(pod["metadata"]["labels"]["valetkey/instance"], "triage-valetkey");
        let version = &of_kind(&objects, "Role")["metadata"]["labels"]["app.kubernetes.io/version"];
        assert_eq!(version, env!("CARGO_PKG_VERSION"));
    }
}

#[test]
#[ignore = "needs Helm"]
fn the_configuration_arrives_as_it_was_given() {
    let config =
        json!({"tools": {"a_*": false}, "mcp": {"a": {"timeout": 30_000_000, "x": "{{ <&\n"}}});
    let lock = "  indented\r\n\n";
    let values = json!({"config": config, "configFiles": {"mcp.lock": lock}});
    let objects = render("triage", &repository("helm/valetkey"), &values);
    let data = &of_kind(&objects, "ConfigMap")["data"];
    assert_eq!(serde_json::from_str::<Value>(data["mcp.json"].as_str().unwrap()).unwrap(), config);
    assert_eq!(data["mcp.lock"], lock);
}

#[tokio::test]
#[ignore = "needs Helm"]
async fn a_lock_in_the_config_map_counts_and_follows_the_kubelets_swaps() {
    let server = Mock::http(Era::Modern).tools(&["read"]);
    let config = json!({"mcp": {"db": server.entry()}});
    let (laptop, pod) = (Home::new().config(&config), Home::new());
    let upgrade = async |revision: &str| {
        laptop.run(&["lock"]).await.success();
        let values =
            json!({"config": config, "configFiles": {"mcp.lock": laptop.read("mcp.lock")}});
        let objects = render("triage", &repository("helm/valetkey"), &values);
        mount(&pod, revision, &of_kind(&objects, "ConfigMap")["data"]);
    };
    upgrade("..first").await;
    server.set_tools(&["read", "wipe"]);

    let sidecar = pod.clone().env("VALETKEY_CONFIG", pod.path("config")).serve().await;
    let agent = sidecar.agent(Era::Modern).await;
    let runs = async |tool: &str| {
        agent.request("tools/call", json!({"name": tool})).await["result"].is_object()
    };
    assert!(runs("db_read").await && !runs("db_wipe").await);

    upgrade("..second").await;
    eventually("the new lock", async || runs("db_wipe").await).await;
}

/// Shows a ConfigMap's `data` in the folder `config`, through the links that a kubelet makes.
fn mount(pod: &Home, revision: &str, data: &Value) {
    for (name, text) in data.as_object().unwrap() {
        pod.write(&format!("config/{revision}/{name}"), text.as_str().unwrap());
        let link = pod.path("config").join(name);
        if !link.is_symlink() {
            symlink(format!("..data/{name}"), link).unwrap();
        }
    }
    symlink(revision, pod.path("config/..data_tmp")).unwrap();
    fs::rename(pod.path("config/..data_tmp"), pod.path("config/..data")).unwrap();
}

#[test]
#[ignore = "needs Helm"]
fn without_the_store_a_pod_is_not_sent_to_the_api_server() {
    for enabled in [true, false] {
        let values = json!({"store": {"enabled": enabled}});
        let objects = render("triage", &repository("helm/valetkey"), &values);
        assert_eq!(objects.iter().any(|object| object["kind"] == "Role"), enabled);
        assert_eq!(of_kind(&objects, "Deployment").to_string().contains("kubernetes://"), enabled);
    }
}

#[test]
#[ignore = "needs Helm"]
fn long_release_names_do_not_share_a_store() {
    let [first, second] = ["1", "2"].map(|end| {
        let objects = render(&("a".repeat(52) + end), &repository("helm/valetkey"), &json!({}));
        of_kind(&objects, "Role")["rules"][0]["resourceNames"][0].as_str().unwrap().to_owned()
    });
    assert!(first != second && first.len() <= 63, "{first} and {second}");
}

#[test]
#[ignore = "needs Helm"]
fn values_that_would_lose_rules_or_show_credentials_are_refused() {
    let token = json!({"name": "valetkey-token", "mountPath": "/token"});
    for (values, message) in [
        (json!({"agent": {"volumeMounts": [token]}}), "would show the agent"),
        (json!({"agent": {"name": ".."}}), "/agent/name"),
        (json!({"pod": {"spec": {"shareProcessNamespace": true}}}), "shareProcessNamespace"),
        (json!({"pod": {"spec": {"automountServiceAccountToken": true}}}), "automount"),
        (json!({"existingConfigMap": "mine", "config": {"read_only": true}}), "would be lost"),
        (json!({"configFiles": {"mcp.json": "{}"}, "config": {"read_only": true}}), "both give"),
        (json!({"store": {"enabled": false, "seedSecret": "seed"}}), "need store.enabled"),
        (json!({"store": {"enabled": false}, "signIn": {"enabled": true}}), "need store.enabled"),
        (json!({"confg": {}}), "confg"),
    ] {
        let error = template("triage", &repository("helm/valetkey"), &values).fails();
        assert_mentions(&error, &[message]);
    }
}

#[test]
#[ignore = "needs Helm"]
fn the_manuals_own_chart_gets_the_same_sidecar() {
    let (home, chart) = (Home::new(), repository("helm/valetkey"));
    let dependencies = json!([{"name": "valetkey", "version": env!("CARGO_PKG_VERSION")}]);
    let manifest = json!({"apiVersion": "v2", "name": "mine", "version": "1.0.0", "dependencies": dependencies});
    home.write("my-chart/Chart.yaml", manifest);
    for file in ["my-chart/values.yaml", "my-chart/templates/pod.yaml"] {
        home.write(
            file,
            example("kubernetes.md", &format!("# {file}")).split_once('\n').unwrap().1,
        );
    }
    fs::create_dir(home.path("my-chart/charts")).unwrap();
    Command::new("cp").arg("-R").arg(&chart).arg(home.path("my-chart/charts")).succeeds();

    let mine = render("triage", &home.path("my-chart"), &json!({}));
    let stock = render("triage", &chart, &json!({"agent": {"name": "claude"}}));
    let pod = &of_kind(&mine, "Pod")["spec"];
    let stock_pod = &of_kind(&stock, "Deployment")["spec"]["template"]["spec"];
    assert_eq!(pod["initContainers"], stock_pod["initContainers"]);
    assert_eq!(named(&pod["initContainers"], "valetkey")["restartPolicy"], "Always");
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["serviceAccountName"], of_kind(&mine, "ServiceAccount")["metadata"]["name"]);
    assert_eq!(pod["containers"][0]["volumeMounts"][0]["subPath"], "claude");
}
