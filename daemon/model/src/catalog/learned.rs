//! What servers have told of their models, in a list or by a refusal. It is kept only in memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use dashmap::DashMap;

use super::{Catalog, ModelTraits, Price, Quirks};
use crate::{Api, BaseUrl, ErrorKind, ModelError};

const LIST_LIFETIME: Duration = Duration::from_secs(3600);
/// A local server is often started anew with another window, and one that failed may be back.
const SHORT_LIFETIME: Duration = Duration::from_secs(60);
const SERVERS: usize = 256;
const MODELS: usize = 256;

/// A model in a server's list.
#[derive(Debug, Clone)]
pub struct Listed {
    pub id: String,
    pub window: Option<u64>,
    pub max_output: Option<u32>,
    /// USD for a million tokens of input and of output.
    pub price: Option<(f64, f64)>,
    pub cache_read_price: Option<f64>,
}

#[derive(Default)]
pub(super) struct Servers(DashMap<BaseUrl, Server>);

#[derive(Default)]
struct Server {
    listed: Vec<Listed>,
    models: HashMap<String, Learned>,
}

#[derive(Default)]
struct Learned {
    listed: Option<Listed>,
    stale_at: Option<Instant>,
    quirks: Quirks,
    /// From a refusal. It holds until a list names one.
    window: Option<u64>,
}

impl Catalog {
    /// `wanted` is the model that was asked about. `None` stands for a list that could not be had.
    pub fn learn_list(&self, url: &BaseUrl, wanted: Option<&str>, listed: Option<Vec<Listed>>) {
        let is_lasting = listed.is_some() && !url.is_loopback();
        let stale_at = Instant::now() + if is_lasting { LIST_LIFETIME } else { SHORT_LIFETIME };
        self.servers.change(url, |server| {
            if let Some(name) = wanted {
                let found = listed.iter().flatten().find(|model| model.id == name).cloned();
                let learned = server.models.entry(name.to_owned()).or_default();
                learned.window.take_if(|_| found.as_ref().is_some_and(|it| it.window.is_some()));
                learned.listed = found.or(learned.listed.take());
                learned.stale_at = Some(stale_at);
            }
            if let Some(listed) = listed {
                server.listed = listed;
            }
        });
    }

    /// Returns whether the refusal taught something, so that the next request will differ.
    pub fn learn_refusal(&self, url: &BaseUrl, id: &str, error: &ModelError) -> bool {
        let model = self.provider_of(id).map_or(id, |(_, name)| name);
        let overflow = error.overflow().filter(|_| error.kind == ErrorKind::PromptTooLong);
        let is_smaller = |window: &u64| *window < self.traits_at(url, &Api::Chat, id).window;
        let window = overflow.map(|(_, window)| window).filter(|_| self.lacks_window(id));
        let window = window.filter(is_smaller);
        let mut is_news = false;
        self.servers.change(url, |server| {
            let learned = server.models.entry(model.to_owned()).or_default();
            if window.is_some() {
                (learned.window, is_news) = (window, true);
            }
            is_news |= learned.quirks.learn(error);
        });
        is_news
    }

    /// `None` if the server was never asked about this model.
    pub fn is_list_stale(&self, url: &BaseUrl, model: &str) -> Option<bool> {
        Some(self.servers.0.get(url)?.models.get(model)?.stale_at? <= Instant::now())
    }

    /// The names in the server's last list.
    pub fn listed_at(&self, url: &BaseUrl) -> Vec<String> {
        let names = |server: &Server| server.listed.iter().map(|it| it.id.clone()).collect();
        self.servers.0.get(url).map(|server| names(&server)).unwrap_or_default()
    }
}

impl Servers {
    /// Fills in what the user has not described.
    pub(super) fn complete(&self, url: &BaseUrl, model: &str, traits: &mut ModelTraits) {
        let Some(server) = self.0.get(url) else { return };
        let learned = server.models.get(model);
        traits.quirks = learned.map(|learned| learned.quirks).unwrap_or_default();
        if traits.window == 0 {
            traits.window = learned.and_then(|learned| learned.window).unwrap_or(0);
        }
        let listed = learned.and_then(|learned| learned.listed.as_ref());
        let Some(listed) = listed.or_else(|| server.listed.iter().find(|it| it.id == model)) else {
            return;
        };
        if traits.window == 0 {
            traits.window = listed.window.unwrap_or(0);
        }
        if traits.max_output == 0 {
            traits.max_output = listed.max_output.unwrap_or(0);
        }
        let cache_read = listed.cache_read_price;
        let price = |(input, output)| Price { input, output, cache_read, long_prompt: None };
        traits.price = traits.price.or(listed.price.map(price));
    }

    fn change(&self, url: &BaseUrl, change: impl FnOnce(&mut Server)) {
        if self.0.len() > SERVERS {
            self.0.clear();
        }
        let mut server = self.0.entry(url.clone()).or_default();
        if server.models.len() > MODELS {
            server.models.clear();
        }
        change(&mut server);
    }
}
