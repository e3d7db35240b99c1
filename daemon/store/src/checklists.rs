//! The lists of tasks. The caller sees to it that one write to a list follows another.

use clauded_proto::{Checklist, ChecklistId, SessionId};
use serde_json::json;
use sqlx::{Connection, SqliteConnection};

use crate::{Store, StoreError};

impl Store {
    /// With the last id that it has given out. One that was never written is empty.
    pub async fn checklist(&self, list: &ChecklistId) -> Result<(Checklist, u64), StoreError> {
        let sql = "SELECT revision, last_item, item FROM checklists AS l \
                   LEFT JOIN checklist_items AS i ON list = l.id WHERE l.id = ? ORDER BY i.id";
        let query = sqlx::query_as::<_, (u64, u64, Option<String>)>(sql);
        let rows = query.bind(serde_json::to_string(list)?).fetch_all(&self.readers).await?;
        let (revision, last_id) = rows.first().map_or((0, 0), |row| (row.0, row.1));
        let items = rows.iter().filter_map(|(.., item)| item.as_deref()).map(serde_json::from_str);
        let items = items.collect::<Result<_, _>>()?;
        Ok((Checklist { list: list.clone(), revision, items }, last_id))
    }

    /// Writes the items that have the list's revision, and deletes those that it lacks.
    pub async fn save_checklist(&self, new: &Checklist, last_id: u64) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        write(&mut transaction, new, last_id).await?;
        Ok(transaction.commit().await?)
    }

    /// The lists in which someone in this tree of agents holds an unfinished item.
    pub async fn claimed_checklists(
        &self,
        root: &SessionId,
    ) -> Result<Vec<ChecklistId>, StoreError> {
        let sql = "SELECT DISTINCT list FROM checklist_items WHERE claimed_by = ?";
        let query = sqlx::query_scalar::<_, String>(sql).bind(root.as_str());
        let lists = query.fetch_all(&self.readers).await?;
        lists.iter().map(|list| Ok(serde_json::from_str(list)?)).collect()
    }
}

pub(crate) async fn write(
    connection: &mut SqliteConnection,
    new: &Checklist,
    last_id: u64,
) -> Result<(), StoreError> {
    let list = serde_json::to_string(&new.list)?;
    let session = match &new.list {
        ChecklistId::Own(id) | ChecklistId::Session(id) => Some(id.as_str()),
        ChecklistId::Shared(_) => None,
    };
    let changed = new.items.iter().filter(|item| item.revision == new.revision).map(|item| {
        let holder = item.owner.as_ref().filter(|_| item.is_open());
        json!([item.id, holder.map(|owner| &owner.root_id), json!(item).to_string()])
    });
    let changed = json!(changed.collect::<Vec<_>>()).to_string();
    let ids = json!(new.items.iter().map(|item| item.id).collect::<Vec<_>>()).to_string();
    let script = "\
        INSERT INTO checklists VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE \
            SET revision = excluded.revision, last_item = excluded.last_item; \
        DELETE FROM checklist_items WHERE list = ? AND id NOT IN (SELECT value FROM json_each(?)); \
        INSERT OR REPLACE INTO checklist_items \
            SELECT ?, value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)";
    let query = sqlx::query(script).bind(&list).bind(session).bind(new.revision as i64);
    let query = query.bind(last_id as i64).bind(&list).bind(ids).bind(&list).bind(changed);
    query.execute(connection).await?;
    Ok(())
}
