//! What a node needs of a Plone. It gets the very packages that the first machine runs, add-ons included, and so needs no
//! package index. Only Python itself has to be there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use forecourt_config::{Endpoint, PoolExport};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::files::Tree;
use crate::{Error, Result};

const ENVIRONMENT: &str = "env/1";
const DESCRIBE: &str = "import json, os, sys, sysconfig
print(json.dumps({'path': os.path.realpath(sys.executable), 'version': '%d.%d' % sys.version_info[:2],
                  'abi': sysconfig.get_config_var('SOABI')}))";

#[derive(Clone, Deserialize, Serialize)]
pub struct Interpreter {
    path: PathBuf,
    version: String,
    /// Compiled packages fit only where this is the same, as in `cpython-311-x86_64-linux-gnu`.
    abi: String,
}

/// On the first machine. It blocks.
pub fn describe(export: &PoolExport) -> Result<(Interpreter, Vec<Tree>)> {
    let path = export.root.join("instance.json");
    let manifest: Value =
        serde_json::from_slice(&fs::read(&path).map_err(|error| Error::from(error).within(path.display()))?)?;
    let python = export
        .root
        .join(manifest["python"].as_str().ok_or_else(|| Error::new("Plone is not installed yet"))?);
    let tree = |name: &str, source| Tree { name: name.into(), source };
    let packages = python.ancestors().nth(2).unwrap_or(&export.root).join("lib");
    let mut trees = vec![tree("etc", export.root.join("etc")), tree(&format!("{ENVIRONMENT}/lib"), packages)];
    let postgres = postgres(export);
    for (key, name) in [("password_file", "postgres/password"), ("ca", "postgres/ca.pem")] {
        trees.extend(postgres[key].as_str().map(|path| tree(name, path.into())));
    }
    Ok((Interpreter::at(&python)?, trees))
}

/// The launcher's `node.py` knows these names.
pub fn services(export: &PoolExport) -> Vec<(String, Endpoint)> {
    let own = |name: &str| (name.to_owned(), Endpoint::Unix(export.root.join("var").join(name)));
    let mut services = vec![own("zeo.sock"), own("nodes.sock")];
    let postgres = postgres(export);
    // libpq uses no TLS on a unix socket, so another machine's server that is to be reached with TLS is reached directly.
    let is_here = |host: &str| {
        host.starts_with('/') || host.starts_with("127.") || ["localhost", "::1"].contains(&host)
    };
    let wants_tls = matches!(postgres["sslmode"].as_str(), Some("require" | "verify-ca" | "verify-full"))
        && !postgres["host"].as_str().is_some_and(is_here);
    if let (Some(host), port, false) =
        (postgres["host"].as_str(), postgres["port"].as_u64().unwrap_or(5432), wants_tls)
    {
        let name = format!(".s.PGSQL.{port}");
        let endpoint = match host {
            folder if folder.starts_with('/') => Endpoint::Unix(Path::new(folder).join(&name)),
            host if host.contains(':') => Endpoint::Tcp(format!("[{host}]:{port}")),
            host => Endpoint::Tcp(format!("{host}:{port}")),
        };
        services.push((name, endpoint));
    }
    let caches = export.group.launch.env.get("FORECOURT_MEMCACHED").map_or("", String::as_str);
    services.extend(caches.split_whitespace().enumerate().map(|(place, server)| {
        let endpoint = server
            .strip_prefix("unix:")
            .map_or(Endpoint::Tcp(server.into()), |path| Endpoint::Unix(path.into()));
        (format!("memcached-{place}.sock"), endpoint)
    }));
    services
}

/// On a node: makes an environment of the fetched packages, and an instance around that. It blocks.
pub fn complete(folder: &Path, python: &Interpreter) -> Result<()> {
    let environment = folder.join(ENVIRONMENT);
    fs::create_dir(environment.join("bin"))?;
    symlink(&python.path, environment.join("bin/python"))?;
    symlink("lib", environment.join("lib64"))?;
    let home = python.path.parent().unwrap_or(&python.path).display();
    fs::write(
        environment.join("pyvenv.cfg"),
        format!("home = {home}\ninclude-system-site-packages = false\n"),
    )?;
    fs::create_dir(folder.join("var"))?;
    let manifest = json!({ "format": 1, "python": format!("{ENVIRONMENT}/bin/python") });
    Ok(fs::write(folder.join("instance.json"), manifest.to_string())?)
}

impl Interpreter {
    /// One on this machine that can run the same packages. It blocks.
    pub fn twin(&self) -> Result<Self> {
        let names = [self.path.clone(), format!("python{}", self.version).into(), "python3".into()];
        let found: Vec<_> = names.iter().filter_map(|name| Self::at(name).ok()).collect();
        found.iter().find(|own| own.abi == self.abi).cloned().ok_or_else(|| {
            let own = found.last().map_or("none", |own| &own.abi);
            Error::new(format!(
                "the first machine's packages are for {}, and the Python here is {own}\n\
                 a node needs python{}, and the same kind of processor",
                self.abi, self.version
            ))
        })
    }

    fn at(program: &Path) -> Result<Self> {
        let said = Command::new(program).args(["-I", "-S", "-c", DESCRIBE]).stdin(Stdio::null()).output();
        let read = || Ok::<_, Error>(serde_json::from_slice(&said?.stdout)?);
        read().map_err(|error| error.within(format_args!("{} does not work", program.display())))
    }
}

fn postgres(export: &PoolExport) -> Value {
    export.group.launch.env.get("FORECOURT_POSTGRES").and_then(|text| text.parse().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_for_another_python_are_refused_with_what_is_needed() {
        let theirs =
            Interpreter { path: "/nowhere".into(), version: "3.99".into(), abi: "cpython-399-vax".into() };
        assert!(theirs.twin().err().unwrap().to_string().contains("a node needs python3.99"));
    }
}
