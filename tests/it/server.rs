//! A server in the test's own process, whose clock the test can move.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use shukei_jobs::Clock;
use shukei_service::{Role, Service};

use crate::site::Site;

pub const ALL_ROLES: &[Role] = &[Role::Scheduler, Role::Worker];

pub struct Server {
    pub service: Service,
    pub clock: Clock,
    pub url: String,
    pub admin: Client,
}

impl Server {
    pub async fn start(site: &Site, roles: &'static [Role]) -> Self {
        let (clock, key) = (Clock::default(), site.run("keys create --admin"));
        let service = Service::open(site.folder(), clock.clone()).await.unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(shukei_server::serve(service.clone(), listener));
        let running = service.clone();
        tokio::spawn(async move { running.run(roles).await.unwrap() });
        Self { admin: Client::new(&url, key.trim()), service, clock, url }
    }

    /// A new key for an account, and its id.
    pub async fn customer(&self, account: &str) -> (Client, i64) {
        let key = self.admin.post("/v1/keys", json!({"accounts": [account]})).await.json();
        (Client::new(&self.url, key["key"].as_str().unwrap()), key["id"].as_i64().unwrap())
    }

    pub fn move_clock_to(&self, time: &str) {
        self.clock.advance(
            time.parse::<Timestamp>().unwrap().duration_since(self.clock.now()).try_into().unwrap(),
        );
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.service.stopping().cancel();
    }
}

pub struct Client {
    http: reqwest::Client,
    url: String,
    key: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }

    pub fn items(&self) -> Vec<Value> {
        self.json()["items"].as_array().expect(&self.text).clone()
    }
}

impl Client {
    pub fn new(url: &str, key: &str) -> Self {
        // Loopback needs no certificates, and reading the system's is slow.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { http, url: url.to_owned(), key: key.to_owned() }
    }

    pub async fn call(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Reply {
        let request =
            self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body);
        let request = if self.key.is_empty() { request } else { request.bearer_auth(&self.key) };
        let response = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .send()
            .await
            .unwrap();
        Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], String::new()).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, &[], body.to_string()).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, &[], String::new()).await
    }

    /// Asks for a report and waits for it to finish.
    pub async fn report(&self, request: Value) -> Value {
        let reply =
            self.call("POST", "/v1/reports", &[("prefer", "wait=60")], request.to_string()).await;
        assert_eq!(reply.status, 201, "{}", reply.text);
        reply.json()
    }

    pub async fn file(&self, report: &Value) -> Reply {
        self.get(&format!("/v1/reports/{}/file", report["id"])).await
    }

    /// The items at `path`, once there are `count` and all are in `state`.
    pub async fn settled(&self, path: &str, count: usize, state: &str) -> Vec<Value> {
        let settled = async || {
            Some(self.get(path).await.items()).filter(|items| {
                items.len() == count && items.iter().all(|item| item["state"] == state)
            })
        };
        eventually(settled).await
    }
}

/// Waits for something that another task or process will do.
pub async fn eventually<T>(look: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it did not happen within a minute");
}
