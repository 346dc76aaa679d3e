//! The flawed service's copy in process memory, which it trusts only while it hears of writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::sleep;

use super::{Outcome, Service, Wanted};

pub const CHANNEL: &str = "changed";

#[derive(Default)]
pub struct Memory(Mutex<State>);

#[derive(Default)]
struct State {
    value: Option<Value>,
    is_listening: bool,
    /// How often it has been emptied.
    generation: u64,
}

impl Memory {
    fn empty(&self, is_listening: Option<bool>) {
        let mut state = self.0.lock().unwrap();
        let is_listening = is_listening.unwrap_or(state.is_listening);
        *state = State { value: None, is_listening, generation: state.generation + 1 };
    }
}

impl Service {
    pub async fn read_from_memory(self: Arc<Self>, wanted: Wanted) -> Outcome {
        let generation = match &*self.memory.0.lock().unwrap() {
            State { value: Some(value), .. } => return Ok(value.clone()),
            state => state.generation,
        };
        let value = self.clone().read_shared(wanted).await?;
        let mut state = self.memory.0.lock().unwrap();
        if state.is_listening && state.generation == generation {
            state.value = Some(value.clone());
        }
        Ok(value)
    }

    pub async fn listen(self: Arc<Self>) {
        let is_careless = self.has("no-resubscribe") || self.has("message-missed");
        for attempt in 0.. {
            if let Ok(mut subscription) = self.store.client.get_async_pubsub().await
                && subscription.subscribe(CHANNEL).await.is_ok()
            {
                if attempt == 0 || !is_careless {
                    self.memory.empty(Some(true));
                }
                while subscription.on_message().next().await.is_some() {
                    if !self.has("memory-not-invalidated") {
                        self.memory.empty(None);
                    }
                }
            }
            match () {
                () if self.has("exited") => std::process::exit(1),
                () if self.has("no-resubscribe") => return,
                () if self.has("message-missed") => sleep(Duration::from_millis(3600)).await,
                () => {
                    self.memory.empty(Some(false));
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}
