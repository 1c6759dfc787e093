//! A headless Chromium, through ChromeDriver. It resolves no name, and so reaches only the loopback.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use http::Method;
use serde_json::{Value, json};

use super::web::http_client;
use super::{Janitor, RUNTIME, cache, eventually, free_port, until};

pub struct Browser {
    session: String,
    client: reqwest::Client,
    _janitors: [Janitor; 2],
}

impl Browser {
    pub fn start() -> Self {
        let dir = tempfile::Builder::new()
            .prefix("glovebox-test-")
            .tempdir()
            .unwrap()
            .keep();
        let port = free_port();
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}"),
            client: http_client(),
            _janitors: [
                Janitor::running(&dir, "chromedriver".as_ref(), &format!("--port={port}")),
                Janitor::removing(&dir),
            ],
        };
        until("ChromeDriver answers", || {
            browser.call(Method::GET, "status", Value::Null).is_ok()
        });
        let profile = format!("--user-data-dir={}/profile", dir.display());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // With a pipe it ends when its driver does.
            "--remote-debugging-pipe",
            "--window-size=1280,900",
            &profile,
        ];
        arguments.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted = json!({
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"script": 300_000},
        });
        let session = browser.post("session", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let address = format!("{}/{path}", self.session);
        let mut request = self.client.request(method, address.trim_end_matches('/'));
        if !body.is_null() {
            request = request.json(&body);
        }
        let answer = RUNTIME.block_on(async { request.send().await?.json::<Value>().await });
        let value = answer.map_err(|error| error.to_string())?["value"].take();
        match value.get("error") {
            Some(_) => Err(value["message"].to_string()),
            None => Ok(value),
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).unwrap()
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn open(&self, address: &str) {
        self.post("url", json!({"url": address}));
    }

    pub fn back(&self) {
        self.post("back", json!({}));
    }

    pub fn address(&self) -> String {
        self.run("return location.href").as_str().unwrap().into()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    fn find(&self, selector: &str) -> Option<String> {
        let found = self.call(
            Method::POST,
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        Some(format!(
            "element/{}",
            found.ok()?.as_object()?.values().next()?.as_str()?
        ))
    }

    pub fn text(&self, selector: &str) -> Option<String> {
        let text = self.call(
            Method::GET,
            &format!("{}/text", self.find(selector)?),
            Value::Null,
        );
        Some(text.ok()?.as_str()?.into())
    }

    #[track_caller]
    pub fn until_shown(&self, selector: &str, words: &str) {
        until(&format!("{selector} shows {words:?}"), || {
            self.text(selector).is_some_and(|text| text.contains(words))
        });
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} takes a {action}"), || {
            self.call(
                Method::POST,
                &format!("{}/{action}", self.find(selector)?),
                body.clone(),
            )
            .ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.type_in(selector, text);
    }

    pub fn set_scheme(&self, scheme: &str) {
        let features = [json!({"name": "prefers-color-scheme", "value": scheme})];
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Since the last call. A breach of the content policy is one.
    pub fn console_errors(&self) -> Vec<Value> {
        serde_json::from_value(self.post("se/log", json!({"type": "browser"}))).unwrap()
    }

    /// Fails on an error in the console, and on a serious finding of axe in either colour scheme.
    #[track_caller]
    pub fn check_page(&self) {
        self.run(
            &fs::read_to_string(
                cache().join("test-programs/node/node_modules/axe-core/axe.min.js"),
            )
            .unwrap(),
        );
        for scheme in ["dark", "light"] {
            self.set_scheme(scheme);
            let result = self.run("return axe.run({preload: false, resultTypes: ['violations']}).then((result) => result.violations)");
            let is_serious = |finding: &&Value| {
                finding["impact"] == "serious" || finding["impact"] == "critical"
            };
            let serious = result.as_array().unwrap().iter().filter(is_serious);
            let findings = Vec::from_iter(serious.map(|finding| {
                format!(
                    "{} {} {}",
                    finding["id"],
                    finding["nodes"][0]["html"],
                    finding["nodes"][0]["failureSummary"]
                )
            }));
            assert!(
                findings.is_empty(),
                "{} in {scheme}: {findings:#?}",
                self.address()
            );
        }
        assert_eq!(
            self.console_errors(),
            [] as [Value; 0],
            "{}",
            self.address()
        );
    }

    /// Of the whole page, at a width in pixels.
    pub fn screenshot(&self, width: u32, file: &Path) {
        let resize = |height: Value| {
            let metrics =
                json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            self.devtools("Emulation.setDeviceMetricsOverride", metrics);
        };
        resize(json!(600));
        resize(self.run("return Math.min(document.documentElement.scrollHeight, 2400)"));
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        fs::write(
            file,
            BASE64_STANDARD
                .decode(picture["data"].as_str().unwrap())
                .unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call(Method::DELETE, "", Value::Null).ok();
    }
}
