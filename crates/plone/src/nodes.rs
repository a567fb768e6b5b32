//! Copying a Plone to worker nodes.
//!
//! A node gets the very packages that the first machine runs, add-ons included, and so needs no package index. Only
//! Python itself has to be installed there.

use std::fs;
use std::io::{Error, Result};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use forecourt_config::{Endpoint, PoolExport};
use forecourt_nodes::{Packager, Tree};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::services::Services;

/// The virtual environment, within a node's copy of the instance.
const ENVIRONMENT: &str = "env/1";
/// Prints an [`Interpreter`].
const DESCRIBE: &str = "import json, os, sys, sysconfig
print(json.dumps({'path': os.path.realpath(sys.executable), 'version': '%d.%d' % sys.version_info[:2],
                  'abi': sysconfig.get_config_var('SOABI')}))";

/// The [`Packager`] for pools with `plone`.
pub struct PlonePackager;

#[derive(Deserialize, Serialize)]
struct Interpreter {
    path: PathBuf,
    version: String,
    /// Compiled packages work only with the same ABI, such as `cpython-311-x86_64-linux-gnu`.
    abi: String,
}

impl Packager for PlonePackager {
    fn describe(&self, export: &PoolExport) -> Result<(Value, Vec<Tree>)> {
        let path = export.root.join("instance.json");
        let text = fs::read(&path).map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
        let manifest: Value = serde_json::from_slice(&text)?;
        let python = manifest["python"].as_str().ok_or_else(|| Error::other("Plone is not installed yet"))?;
        let python = export.root.join(python);
        let tree = |name: &str, source| Tree { name: name.into(), source };
        let packages = python.ancestors().nth(2).unwrap_or(&export.root).join("lib");
        let mut trees =
            vec![tree("etc", export.root.join("etc")), tree(&format!("{ENVIRONMENT}/lib"), packages)];
        let postgres = Services::from_env(&export.group.launch.env).postgres;
        for (key, name) in [("password_file", "postgres/password"), ("ca", "postgres/ca.pem")] {
            trees.extend(postgres[key].as_str().map(|path| tree(name, path.into())));
        }
        Ok((json!(Interpreter::at(&python)?), trees))
    }

    /// The launcher's `node.py` expects these socket names.
    fn services(&self, export: &PoolExport) -> Vec<(String, Endpoint)> {
        let own = |name: &str| (name.to_owned(), Endpoint::Unix(export.root.join("var").join(name)));
        let mut services = vec![own("zeo.sock"), own("nodes.sock")];
        let outside = Services::from_env(&export.group.launch.env);
        let host = outside.postgres["host"].as_str().unwrap_or_default();
        let is_local =
            host.starts_with('/') || host.starts_with("127.") || ["localhost", "::1"].contains(&host);
        let wants_tls =
            matches!(outside.postgres["sslmode"].as_str(), Some("require" | "verify-ca" | "verify-full"));
        // libpq uses no TLS on a unix socket, so nodes connect directly to a remote server that needs TLS.
        if is_local || !wants_tls {
            services
                .extend(outside.postgres_endpoint().map(|endpoint| (outside.postgres_socket(), endpoint)));
        }
        let names = (0..).map(|index| format!("memcached-{index}.sock"));
        services.extend(names.zip(outside.memcached));
        services
    }

    fn find_interpreter(&self, wanted: Value) -> Result<PathBuf> {
        let Interpreter { path, version, abi } = serde_json::from_value(wanted)?;
        let names = [path, format!("python{version}").into(), "python3".into()];
        let found: Vec<_> = names.iter().filter_map(|name| Interpreter::at(name).ok()).collect();
        found.iter().find(|own| own.abi == abi).map(|own| own.path.clone()).ok_or_else(|| {
            let own = found.last().map_or("none", |own| &own.abi);
            Error::other(format!(
                "the first machine's packages are for {abi}, and the Python here is {own}\n\
                 a node needs python{version}, and the same kind of processor"
            ))
        })
    }

    /// Makes a virtual environment of the fetched packages, and an instance around that.
    fn install(&self, folder: &Path, python: &Path) -> Result<()> {
        let environment = folder.join(ENVIRONMENT);
        fs::create_dir(environment.join("bin"))?;
        symlink(python, environment.join("bin/python"))?;
        symlink("lib", environment.join("lib64"))?;
        let home = python.parent().unwrap_or(python).display();
        let settings = format!("home = {home}\ninclude-system-site-packages = false\n");
        fs::write(environment.join("pyvenv.cfg"), settings)?;
        fs::create_dir(folder.join("var"))?;
        let manifest = json!({ "format": 1, "python": format!("{ENVIRONMENT}/bin/python") });
        fs::write(folder.join("instance.json"), manifest.to_string())
    }
}

impl Interpreter {
    /// Runs a Python, and lets it describe itself.
    fn at(program: &Path) -> Result<Self> {
        let output = Command::new(program).args(["-I", "-S", "-c", DESCRIBE]).stdin(Stdio::null()).output();
        let described = output.and_then(|output| Ok(serde_json::from_slice(&output.stdout)?));
        described.map_err(|error| Error::other(format!("{} does not work: {error}", program.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_for_another_python_are_refused_with_what_is_needed() {
        let theirs = json!({ "path": "/nowhere", "version": "3.99", "abi": "cpython-399-vax" });
        let error = PlonePackager.find_interpreter(theirs).unwrap_err();
        assert!(error.to_string().contains("a node needs python3.99"));
    }
}
