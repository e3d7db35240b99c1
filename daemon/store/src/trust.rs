//! The projects that the user trusts.

use std::path::{Path, PathBuf};

use crate::{Store, StoreError};

impl Store {
    pub async fn trusted_projects(&self) -> Result<Vec<PathBuf>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT path FROM trusted_projects");
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(PathBuf::from).collect())
    }

    pub async fn set_trust(&self, project: &Path, is_trusted: bool) -> Result<(), StoreError> {
        let sql = match is_trusted {
            true => "INSERT OR IGNORE INTO trusted_projects VALUES (?)",
            false => "DELETE FROM trusted_projects WHERE path = ?",
        };
        let mut writer = self.writer().await?;
        let query = sqlx::query(sql).bind(project.to_string_lossy());
        query.execute(&mut *writer).await?;
        Ok(())
    }
}
