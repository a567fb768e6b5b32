//! A pool of the keeper's workers, which die at bad moments. The test plays the keeper and the workers.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{ServerAddress, Source};
use forecourt_runtime::{Body, Log, event_loop};
use forecourt_upstream::{Connections, Error, OriginRequest, Pool, PoolRefusal};
use forecourt_wire::{Clock, Method, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, spawn_local};

const WHOLE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\npage";

/// The clock stands still, so no pause or timeout of the pool's ends.
fn run(scenario: impl AsyncFnOnce(Rc<Pool>)) {
    let text = "listen = '127.0.0.1:0'\n[pool.app]\ncommand = ['app', '{port}']\n[[site]]\nhosts = '*'\npool = 'app'";
    let (plan, clock) =
        (Source::new("test", Path::new("/"), text).plan().unwrap(), Clock::fake(Default::default()));
    let pool = Pool::new(plan.pools[0].clone(), None, clock.clone(), Log::new(std::io::sink()).unwrap());
    let bounded = async { tokio::time::timeout(Duration::from_secs(20), scenario(Rc::new(pool))).await };
    event_loop::run(clock, bounded).unwrap().expect("the scenario is stuck");
}

fn send(pool: &Rc<Pool>, method: &str) -> JoinHandle<Result<Vec<u8>, Error>> {
    let (pool, request) = (pool.clone(), Request::new(Method::new(method), "example.test", "/"));
    spawn_local(async move {
        let log = Log::new(std::io::sink()).unwrap();
        let mut outgoing = OriginRequest::new(&request, Some(Body::empty()), &log, &drop);
        let answer = pool.send(&Rc::new(Connections::default()), &mut outgoing).await?;
        Ok(answer.body.collect(100).await.unwrap())
    })
}

fn announce(pool: &Pool, worker: std::net::SocketAddr) {
    let address: ServerAddress = format!("http://{worker}").parse().unwrap();
    pool.set_workers(&[("app-1".into(), address)], false);
}

async fn start_worker(pool: &Pool) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    announce(pool, listener.local_addr().unwrap());
    listener
}

/// It refuses connections for as long as it is kept.
fn dead_worker(pool: &Pool) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    announce(pool, socket.local_addr().unwrap());
    socket
}

async fn answer(worker: &TcpListener, text: &str) -> TcpStream {
    let (mut stream, mut head) = (worker.accept().await.unwrap().0, Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn until_queued(pool: &Pool, count: u64) {
    while pool.status().queued != count {
        tokio::task::yield_now().await;
    }
}

#[test]
fn requests_that_find_the_only_worker_dead_wait_for_its_replacement() {
    run(async |pool| {
        let _dead = dead_worker(&pool);
        let requests = [send(&pool, "POST"), send(&pool, "GET")];
        until_queued(&pool, 2).await;
        pool.set_workers(&[], true);
        let worker = start_worker(&pool).await;
        for _ in &requests {
            answer(&worker, WHOLE).await;
        }
        for request in requests {
            assert_eq!(request.await.unwrap().unwrap(), b"page");
        }
    });
}

#[test]
fn they_are_refused_as_soon_as_no_replacement_is_coming() {
    run(async |pool| {
        let (_dead, request) = (dead_worker(&pool), send(&pool, "GET"));
        until_queued(&pool, 1).await;
        pool.set_workers(&[], false);
        assert!(matches!(request.await.unwrap(), Err(Error::Refused(PoolRefusal::NoServer))));
    });
}

#[test]
fn a_get_survives_its_workers_death_at_any_point_of_the_answer() {
    for written in [0, 10, WHOLE.len() - 4, WHOLE.len() - 1] {
        run(async |pool| {
            let (worker, request) = (start_worker(&pool).await, send(&pool, "GET"));
            let connection = answer(&worker, &WHOLE[..written]).await;
            pool.set_workers(&[], true);
            drop(connection);
            until_queued(&pool, 1).await;
            answer(&start_worker(&pool).await, WHOLE).await;
            assert_eq!(request.await.unwrap().unwrap(), b"page");
        });
    }
}

#[test]
fn a_post_dies_with_its_worker_and_a_get_that_kills_workers_is_given_up() {
    for (method, tries) in [("POST", 1), ("GET", 3)] {
        run(async |pool| {
            let (worker, request) = (start_worker(&pool).await, send(&pool, method));
            for _ in 0..tries {
                answer(&worker, "").await;
            }
            assert!(matches!(request.await.unwrap(), Err(Error::HungUp(_))));
            assert_eq!(pool.status().servers[0].requests, tries);
        });
    }
}

#[test]
fn an_event_stream_is_counted_until_it_is_dropped() {
    run(async |pool| {
        let (worker, request) = (start_worker(&pool).await, send(&pool, "GET"));
        let _open = answer(&worker, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await;
        pool.set_workers(&[], true);
        while pool.load().values().map(|load| (load.active, load.streams)).ne([(1, 1)]) {
            tokio::task::yield_now().await;
        }
        request.abort();
        assert!(request.await.is_err());
        assert!(pool.load().is_empty());
    });
}

#[test]
fn a_get_is_not_sent_again_when_a_worker_that_lives_on_breaks_off_its_answer() {
    for written in [10, WHOLE.len() - 4] {
        run(async |pool| {
            let (worker, request) = (start_worker(&pool).await, send(&pool, "GET"));
            answer(&worker, &WHOLE[..written]).await;
            tokio::select! {
                outcome = request => assert!(matches!(outcome.unwrap(), Err(Error::Garbled(..)))),
                _ = worker.accept() => panic!("the request was sent again"),
            }
        });
    }
}
