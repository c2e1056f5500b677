//! Read-only mounts and seeds.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::commands::logout;
use super::vendor::Vendor;
use super::{Caller, FIX, sign_in, stored};
use crate::harness::{Home, assert_mentions, eventually};

/// The folder `mount`, without write permission for as long as this lives.
struct Mount(Home);

impl Mount {
    fn as_store(vendor: &Vendor) -> (Mount, Home) {
        let home = vendor.home(json!({}));
        let mount = Mount(home.clone());
        fs::create_dir(home.path("mount")).unwrap();
        mount.show(&vendor.record());
        (mount, home.clone().env("VALETKEY_STORE", home.path("mount")))
    }

    fn show(&self, record: &Value) {
        self.set_mode(0o755);
        self.0.write("mount/acme.json", record);
        self.set_mode(0o555);
    }

    fn record(&self) -> Value {
        assert_eq!(fs::read_dir(self.0.path("mount")).unwrap().count(), 1);
        serde_json::from_str(&self.0.read("mount/acme.json")).unwrap()
    }

    fn set_mode(&self, mode: u32) {
        fs::set_permissions(self.0.path("mount"), Permissions::from_mode(mode)).unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.set_mode(0o755);
    }
}

fn last_spent(vendor: &Vendor) -> Value {
    json!(vendor.requests("/token").last().unwrap().field("refresh_token"))
}

#[tokio::test]
async fn a_mounted_sign_in_survives_rotation_and_kill_9() {
    let vendor = Vendor::start();
    let (mount, home) = Mount::as_store(&vendor);
    let mounted = mount.record();
    for _ in 0..3 {
        // Dropping the caller sends SIGKILL.
        Caller::start(&home).await.succeeds().await;
        vendor.expire();
    }
    assert_eq!((vendor.token_requests(), mount.record()), (3, mounted));
}

#[tokio::test]
async fn a_newly_mounted_token_replaces_the_rotated_one_for_good() {
    let vendor = Vendor::start();
    let (mount, home) = Mount::as_store(&vendor);
    let caller = Caller::start(&home).await;
    caller.succeeds().await;

    let (old, new) = (mount.record(), vendor.record());
    mount.show(&new);
    eventually("the new token", async || {
        caller.succeeds().await;
        last_spent(&vendor) == new["refresh_token"]
    })
    .await;

    // As on a replica whose mount lags behind.
    mount.show(&old);
    vendor.expire();
    caller.succeeds().await;
}

#[tokio::test]
async fn logout_holds_although_the_mount_cannot_be_changed() {
    let vendor = Vendor::start();
    let (mount, home) = Mount::as_store(&vendor);
    assert_mentions(&logout(&home).await, &["confirmed that"]);

    let caller = Caller::start(&home).await;
    assert_mentions(&caller.fails().await, &[FIX]);
    assert_eq!(vendor.token_requests(), 0);
    assert!(!home.read("state/rotated/acme.json").contains("token"));

    mount.show(&vendor.record());
    eventually("the new token", async || caller.read().await.is_ok()).await;
}

#[tokio::test]
async fn a_sign_in_replaces_a_mounted_one_that_has_ended() {
    let vendor = Vendor::start();
    let (_mount, home) = Mount::as_store(&vendor);
    vendor.end();
    sign_in(&home).await;
    vendor.expire();
    Caller::start(&home).await.succeeds().await;
}

#[tokio::test]
async fn a_mounted_token_is_not_spent_without_a_place_for_the_next() {
    let vendor = Vendor::start();
    let (_mount, home) = Mount::as_store(&vendor);
    fs::create_dir(home.path("state")).unwrap();
    symlink(home.path("nowhere"), home.path("state/rotated")).unwrap();

    let said = Caller::start(&home).await.fails().await;

    assert_mentions(&said, &["rotated/acme.json", "VALETKEY_STATE_DIR"]);
    assert_eq!(vendor.token_requests(), 0);
}

#[tokio::test]
async fn a_seed_is_taken_into_the_store_once() {
    let vendor = Vendor::start();
    let (home, seed) = (vendor.home(json!({})), vendor.record());
    home.write("seed/acme.json", &seed);
    let home = home.clone().env("VALETKEY_STORE_SEED", home.path("seed"));
    for _ in 0..2 {
        Caller::start(&home).await.succeeds().await;
        vendor.expire();
    }
    assert_ne!(stored(&home)["refresh_token"], seed["refresh_token"]);
    assert_eq!(home.read("seed/acme.json"), seed.to_string());
}
