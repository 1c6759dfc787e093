//! The views that are open. All of one person's tabs share one, and no two people ever do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use ring::digest::{SHA256, digest};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::Settings;
use super::reply::{Notes, Problem};
use crate::client::view::View;
use crate::sync::lock;

/// A watch outlives its token, so after this long a visitor must come back through the login proxy.
pub const LOGIN_PERIOD: Duration = Duration::from_secs(300);
const KEPT_UNUSED: Duration = Duration::from_secs(60);
const MOST_VIEWS: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Whose {
    token_digest: Option<Vec<u8>>,
    namespace: String,
}

struct Entry {
    view: Arc<OnceCell<Arc<View>>>,
    opened_at: Instant,
    used_at: Instant,
}

#[derive(Default)]
pub struct Views(Mutex<BTreeMap<Whose, Entry>>);

impl Views {
    pub async fn get(
        &self,
        settings: &Settings,
        token: Option<&str>,
        namespace: &str,
    ) -> Result<Arc<View>, Problem> {
        let whose = Whose {
            token_digest: token.map(|token| digest(&SHA256, token.as_bytes()).as_ref().into()),
            namespace: namespace.into(),
        };
        let open = async || {
            View::open(settings.endpoint_for(token)?, namespace, Notes::new())
                .await
                .map(Arc::new)
        };
        let opened = self.cell(&whose)?.get_or_try_init(open).await.cloned();
        if opened.is_err() {
            lock(&self.0).remove(&whose);
        }
        opened.map_err(Problem::of_opening)
    }

    fn cell(&self, whose: &Whose) -> Result<Arc<OnceCell<Arc<View>>>, Problem> {
        let mut all = lock(&self.0);
        if all
            .get(whose)
            .and_then(|entry| entry.view.get())
            .is_some_and(|view| view.objects().has_lapsed)
        {
            all.remove(whose);
        } else if all.len() >= MOST_VIEWS && !all.contains_key(whose) {
            return Err(
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many people are here")
                    .next_step("try again in a minute"),
            );
        }
        let entry = all.entry(whose.clone()).or_insert_with(|| Entry {
            view: Arc::default(),
            opened_at: Instant::now(),
            used_at: Instant::now(),
        });
        entry.used_at = Instant::now();
        Ok(entry.view.clone())
    }

    pub async fn keep_tidy(&self) {
        loop {
            sleep(Duration::from_secs(5)).await;
            lock(&self.0).retain(|whose, entry| {
                let view = entry.view.get();
                let is_used = entry.used_at.elapsed() < KEPT_UNUSED
                    || view.is_some_and(|view| Arc::strong_count(view) > 1);
                let stays = is_used
                    && (whose.token_digest.is_none() || entry.opened_at.elapsed() < LOGIN_PERIOD);
                view.filter(|_| !stays).inspect(|view| view.lapse());
                stays
            });
        }
    }
}
