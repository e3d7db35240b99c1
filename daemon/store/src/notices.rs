//! How far notices have been sent.

use clauded_proto::TimeMs;

use crate::{Store, StoreError};

impl Store {
    pub async fn notified_until(&self) -> Result<Option<TimeMs>, StoreError> {
        Ok(sqlx::query_scalar("SELECT until FROM notified").fetch_optional(&self.readers).await?)
    }

    pub async fn set_notified_until(&self, time_ms: TimeMs) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let query = sqlx::query("INSERT OR REPLACE INTO notified VALUES (1, ?)").bind(time_ms);
        query.execute(&mut *writer).await?;
        Ok(())
    }
}
