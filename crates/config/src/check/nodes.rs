//! Checks the settings for workers on other machines.

use std::net::Ipv6Addr;
use std::path::{Component, Path, PathBuf};

use super::pools::within;
use super::workers::MAX_WORKERS;
use crate::file::File;
use crate::nodes::{NodeFile, NodesSetting};
use crate::placeholder::WORKER;
use crate::pool::PoolTable;
use crate::problem::Problem;
use crate::value::Spanned;
use crate::{
    FrontRole, NODES_PORT, NodesPlan, PoolExport, PoolNodes, PoolPlan, Span, WorkerNode, WorkerProtocol,
    machine_address,
};

const MAX_SERVICES: usize = 16;

/// Checks a pool's `nodes` key. `None` if all of the pool's workers are on this machine.
pub fn of_pool(table: &PoolTable, file: &File) -> Result<Option<PoolNodes>, Problem> {
    let Some((span, NodesSetting::On(nodes))) = table.nodes.as_ref().map(|own| (own.span(), own.get_ref()))
    else {
        return Ok(None);
    };
    let wrong = |message: &str, help: &str| Err(Problem::at(span.clone(), message).help(help));
    let is_inside = |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
    let name = |user: &Option<Spanned<String>>| user.as_ref().map(|user| user.get_ref().clone());
    if file.nodes.is_none() {
        wrong("a pool with `nodes` needs the table [nodes]", "add it, with `listen = \"10.0.0.1:7700\"`")
    } else if table.command.is_none() && table.plone.is_none() {
        wrong("`nodes` is for a pool with a `command` or with `plone`", "nodes run the same workers")
    } else if table.protocol.as_ref().is_some_and(|protocol| *protocol.get_ref() != WorkerProtocol::Http) {
        wrong("nodes run only workers that speak HTTP", "leave `nodes` or `protocol` out")
    } else if table.user.is_some() && name(&table.user) != name(&file.user) {
        wrong("a pool with `nodes` cannot have a `user` of its own", "put `user` at the top of the file")
    } else if table.dir.as_ref().is_some_and(|dir| dir.get_ref().to_string_lossy().contains(WORKER)) {
        wrong("a node's workers share one folder", "leave {worker} out of `dir`")
    } else if table.plone.is_some() && !nodes.files.is_empty() {
        wrong("nodes know which of a Plone's files they need", "leave `files` out")
    } else if !nodes.files.iter().all(is_inside) {
        wrong("`files` must lie in the pool's `dir`", "write paths such as \"src\", without `.` or `..`")
    } else if !nodes.services.iter().all(|service| service.0.ip().is_loopback() && service.0.port() != 0) {
        wrong("`services` are addresses on loopback", "write one such as \"127.0.0.1:5432\"")
    } else if nodes.services.len() > MAX_SERVICES {
        wrong("there are too many `services`", &format!("a pool can have {MAX_SERVICES}"))
    } else {
        Ok(Some(nodes.clone()))
    }
}

/// Whether the pool has nodes and this is a further front, which runs none of its workers and need not have their
/// files.
pub fn is_elsewhere(table: &PoolTable, file: &File) -> bool {
    matches!(table.nodes.as_ref().map(Spanned::get_ref), Some(NodesSetting::On(_)))
        && file.nodes.as_ref().is_some_and(|nodes| nodes.get_ref().first.is_some())
}

/// Checks the `[nodes]` table, if the file has one.
pub fn plan(file: &File, pools: &[PoolPlan]) -> Result<Option<NodesPlan>, Problem> {
    let Some((span, table)) = file.nodes.as_ref().map(|nodes| (nodes.span(), nodes.get_ref())) else {
        return Ok(None);
    };
    let part = match (&table.listen, &table.first) {
        (Some(listen), None) => FrontRole::First { listen: listen.0 },
        (None, Some(first)) => FrontRole::Front { first: address(first)? },
        _ => {
            return Err(Problem::at(span, "[nodes] takes either `listen` or `first`")
                .help("the first machine has `listen`, and a further front has that address as `first`"));
        }
    };
    let between = |span: &Spanned<Span>, least: u64, most: u64, key: &str| {
        let (least, most) = (Span::seconds(least), Span::seconds(most));
        Some(span.get_ref().0)
            .filter(|time| (least.0..=most.0).contains(time))
            .ok_or_else(|| Problem::at(span.span(), format!("`{key}` must be from {least} to {most}")))
    };
    let shared = pools.iter().filter(|pool| pool.nodes.is_some());
    if shared.clone().next().is_none() {
        return Err(Problem::at(span, "no pool has workers on nodes").help("add `nodes = true` to one"));
    }
    Ok(Some(NodesPlan {
        part,
        timeout: between(&table.timeout, 2, 300, "timeout")?,
        renew_every: between(&table.renew_every, 1, 7 * 86_400, "renew_every")?,
        pools: shared.clone().map(|pool| pool.name.clone()).collect(),
        exports: shared.filter_map(export).collect(),
        private_paths: Vec::new(),
    }))
}

fn export(pool: &PoolPlan) -> Option<PoolExport> {
    let (group, nodes) = (pool.group.clone()?, pool.nodes.as_ref()?);
    Some(PoolExport {
        root: pool.plone.as_ref().map_or(&group.launch.dir, |plone| &plone.dir).clone(),
        is_plone: pool.plone.is_some(),
        files: nodes.files.to_vec(),
        services: nodes.services.iter().map(|service| service.0).collect(),
        group,
    })
}

/// Checks the file of a machine that only runs workers.
pub fn worker_node(file: &NodeFile, folder: &Path) -> Result<WorkerNode, Problem> {
    let table = &file.worker_node;
    Ok(WorkerNode {
        folder: folder.into(),
        state_dir: folder.join(file.state_dir.clone().unwrap_or_else(|| File::default().state_dir)),
        first: address(&table.first)?,
        listen: table.listen.map_or((Ipv6Addr::UNSPECIFIED, NODES_PORT).into(), |listen| listen.0),
        address: table.address.as_ref().map(address).transpose()?,
        workers: table.workers.as_ref().map(|count| within(count, 1..=MAX_WORKERS, "workers")).transpose()?,
    })
}

fn address(text: &Spanned<String>) -> Result<String, Problem> {
    machine_address(text.get_ref(), NODES_PORT).map_err(|message| Problem::at(text.span(), message))
}
