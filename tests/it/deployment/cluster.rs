//! A real etcd and kube-apiserver on loopback. There are no nodes, so pods never start.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::programs::Run;
use crate::harness::peers::installed;

const ADMIN_TOKEN: &str = "admin-of-the-test-cluster";

/// Stops when dropped. Every method blocks, and panics on failure.
pub struct Cluster {
    // Fields drop in this order, so the folder outlives both servers.
    api_server: Daemon,
    _etcd: Daemon,
    folder: TempDir,
    pub port: u16,
}

impl Cluster {
    /// The `iss` of service account tokens, as in a cluster made by kubeadm.
    pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

    pub fn start() -> Cluster {
        let folder = TempDir::new().unwrap();
        let [port, etcd_port, peer_port] = free_ports();
        let etcd_url = format!("http://127.0.0.1:{etcd_port}");
        let etcd = start_etcd(folder.path(), &etcd_url, peer_port);
        let api_server = start_api_server(folder.path(), &etcd_url, port);

        let mut cluster = Cluster { api_server, _etcd: etcd, folder, port };
        cluster.write_kubeconfig("admin", "default", ADMIN_TOKEN);
        cluster.wait_until_ready();
        cluster
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self) -> Command {
        self.as_admin("kubectl")
    }

    /// `helm`, as the administrator.
    pub fn helm(&self) -> Command {
        self.as_admin("helm")
    }

    /// Creates or updates the objects of a YAML or JSON text.
    pub fn apply(&self, manifests: &str) {
        self.kubectl().args(["apply", "--validate=false", "-f", "-"]).input(manifests).succeeds();
    }

    /// Reads an object such as `secret/store`, if it exists.
    pub fn get(&self, namespace: &str, object: &str) -> Option<Value> {
        let arguments = ["get", object, "--namespace", namespace, "--ignore-not-found", "-ojson"];
        let json = self.kubectl().args(arguments).succeeds();
        (!json.is_empty()).then(|| serde_json::from_str(&json).unwrap())
    }

    /// A token of an existing service account. `options` are those of `kubectl create token`.
    pub fn token(&self, namespace: &str, account: &str, options: &[&str]) -> String {
        let arguments = ["create", "token", account, "--namespace", namespace];
        self.kubectl().args(arguments).args(options).succeeds().trim().to_owned()
    }

    /// A file for `KUBECONFIG` that acts as an existing service account.
    pub fn kubeconfig(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.token(namespace, account, &[]);
        self.write_kubeconfig(&format!("{namespace}.{account}"), namespace, &token)
    }

    /// The file by which a client trusts the API server.
    pub fn certificates(&self) -> PathBuf {
        self.folder.path().join("apiserver.crt")
    }

    fn as_admin(&self, program: &str) -> Command {
        let mut command = Command::new(installed("kubernetes/bin").join(program));
        command.env_clear().env("HOME", self.folder.path());
        command.env("KUBECONFIG", self.folder.path().join("admin.kubeconfig"));
        command
    }

    fn write_kubeconfig(&self, user: &str, namespace: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{
                "name": "test",
                "context": { "cluster": "test", "user": user, "namespace": namespace },
            }],
            "clusters": [{
                "name": "test",
                "cluster": {
                    "server": format!("https://127.0.0.1:{}", self.port),
                    "certificate-authority": self.certificates(),
                },
            }],
            "users": [{ "name": user, "user": { "token": token } }],
        });
        let path = self.folder.path().join(format!("{user}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    fn wait_until_ready(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(300);
        while !self.kubectl().args(["get", "--raw=/readyz"]).output().unwrap().status.success() {
            let running = self.api_server.0.try_wait().unwrap().is_none();
            let log = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
            assert!(
                running && Instant::now() < deadline,
                "the API server did not become ready\n{}{}",
                log("etcd.log"),
                log("kube-apiserver.log"),
            );
            sleep(Duration::from_millis(500));
        }
    }
}

fn start_etcd(folder: &Path, url: &str, peer_port: u16) -> Daemon {
    let peer_url = format!("http://127.0.0.1:{peer_port}");
    let arguments = [
        "--data-dir=etcd",
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
    ];
    Daemon::start("etcd", &arguments, folder)
}

fn start_api_server(folder: &Path, etcd_url: &str, port: u16) -> Daemon {
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    fs::write(folder.join("accounts.key"), signing_key.serialize_pem()).unwrap();
    fs::write(folder.join("accounts.pub"), signing_key.public_key_pem()).unwrap();
    fs::write(folder.join("tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters")).unwrap();
    let arguments = [
        &format!("--etcd-servers={etcd_url}"),
        &format!("--secure-port={port}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--cert-dir=.",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens.csv",
        &format!("--service-account-issuer={}", Cluster::ISSUER),
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
    ];
    Daemon::start("kube-apiserver", &arguments, folder)
}

/// All are held at once, so that they differ.
fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

struct Daemon(Child);

impl Daemon {
    fn start(program: &str, arguments: &[&str], folder: &Path) -> Daemon {
        let log = File::create(folder.join(format!("{program}.log"))).unwrap();
        let mut command = Command::new(installed("kubernetes/bin").join(program));
        command.args(arguments).env_clear().current_dir(folder);
        Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
