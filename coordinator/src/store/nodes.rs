//! What must be known of nodes after a restart.

use prost::Message;

use super::{Result, Store, message};
use crate::core::NodeRecord;

impl Store {
    pub fn save_node(&self, record: &NodeRecord) -> Result<()> {
        let row = (&record.name, record.encode_to_vec());
        self.execute("INSERT OR REPLACE INTO nodes VALUES (?, ?)", row).map(drop)
    }

    pub fn delete_node(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM nodes WHERE name = ?", [name]).map(drop)
    }

    pub fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.rows("SELECT record FROM nodes", [], |row| message(row, 0))
    }
}
