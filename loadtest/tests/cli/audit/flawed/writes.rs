//! How the flawed service changes its data, and tells its cache.

use std::sync::Arc;
use std::time::Duration;

use super::memory::CHANNEL;
use super::{Outcome, Service};

impl Service {
    pub async fn write(self: Arc<Self>, price: i32) -> Outcome<()> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query(include_str!("../../../../../examples/price.sql"))
            .bind(price)
            .execute(&mut *transaction)
            .await?;
        if self.has("invalidated-before-commit") {
            self.invalidate().await?;
            return Ok(transaction.commit().await?);
        }
        transaction.commit().await?;
        if self.has("invalidated-late") {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(1400)).await;
                self.invalidate().await
            });
            return Ok(());
        }
        let told = self.invalidate().await;
        told.or_else(|failure| if self.has("invalidation-lost") { Ok(()) } else { Err(failure) })
    }

    async fn invalidate(&self) -> Outcome<()> {
        let mut delete = redis::cmd("DEL");
        // Without its lock, a fill that is under way cannot store.
        delete.arg(if self.has("not-invalidated") { "pot" } else { "top" }).arg("top:lock");
        if !self.has("old-value-while-refreshing") {
            delete.arg("top:previous");
        }
        let announce = redis::cmd("PUBLISH").arg((CHANNEL, "top")).clone();
        let mut commands = vec![delete];
        if self.has("memory") {
            commands.insert(usize::from(!self.has("invalidated-out-of-order")), announce);
        }
        for command in commands {
            self.ask::<u64>(&command).await?;
        }
        Ok(())
    }
}
