//! Applications that can read what is not their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::doctor;
use crate::harness::{Folder, PROGRAM};

fn write(folder: &Folder, top: &str, [shop, blog]: [&str; 2]) {
    let pool = |name, lines| {
        format!(
            "[pool.{name}]\ncommand = ['sleep', '600']\n{lines}\n[[site]]\nhosts = '{name}.test'\npool = '{name}'\n"
        )
    };
    folder.configure(format!("listen = '127.0.0.1:0'\n{top}\n{}{}", pool("shop", shop), pool("blog", blog)));
}

#[test]
fn pools_that_share_a_user_or_can_read_each_others_secrets_are_named() {
    let folder = Folder::empty();
    let set_mode = |name, mode| fs::set_permissions(folder.path(name), Permissions::from_mode(mode)).unwrap();
    write(&folder, "user = 'nobody'", ["", ""]);
    doctor(&folder, "isolation").assert_finds("server-user shared-user").assert_says("shop runs as nobody");

    write(&folder, "user = 'nobody'", ["user = 'daemon'\nenv.DB_PASSWORD = 'hush'", "user = 'bin'"]);
    set_mode("", 0o755);
    set_mode("forecourt.toml", 0o644);
    doctor(&folder, "isolation").assert_finds("readable-secret").assert_says("DB_PASSWORD in the `env`");

    write(&folder, "user = 'nobody'", ["user = 'daemon'\nenv_file = 'shop.env'", "user = 'bin'"]);
    folder.write("shop.env", "DB_PASSWORD=hush");
    set_mode("shop.env", 0o644);
    doctor(&folder, "isolation").assert_finds("readable-secret").assert_says("the pool blog can read");
    set_mode("shop.env", 0o600);
    doctor(&folder, "isolation").assert_finds("");
}

#[test]
fn a_secret_that_several_pools_inherit_is_named_without_its_value() {
    let folder = Folder::empty();
    write(&folder, "", ["inherit_env = ['*']"; 2]);
    let keeper = folder.spawn_command(Command::new(PROGRAM).arg("run").env("SHOP_PASSWORD", "hush"));
    keeper.address();
    let diagnosis = doctor(&folder, "isolation");
    assert!(
        !diagnosis.assert_says("SHOP_PASSWORD goes to the pools blog, shop").0.to_string().contains("hush")
    );
}
