//! Brings columns that queries found on the disk into the operating system's cache, between their own reads of the
//! file. A dashboard's next query wants other rows of the same columns.
//!
//! It does so only while all parts together would fit in memory, so it never pushes out anything that is needed.

use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use crate::file::PartFile;

const WAITING_MAX: usize = 4096;

/// Linux cuts a larger request short.
const REQUEST_BYTES: u64 = 128 << 10;
const PAUSE: Duration = Duration::from_millis(5);

type Wish = (Weak<PartFile>, Range<u64>);

/// It is only a hint, so it is dropped if too many are waiting or no thread can be started.
pub fn warm_later(file: &Arc<PartFile>, bytes: Range<u64>) {
    static WISHES: LazyLock<SyncSender<Wish>> = LazyLock::new(|| {
        let (sender, wishes) = sync_channel(WAITING_MAX);
        let _ = std::thread::Builder::new().name("warm".to_owned()).spawn(|| warm_all(wishes));
        sender
    });
    let _ = WISHES.try_send((Arc::downgrade(file), bytes));
}

fn warm_all(wishes: Receiver<Wish>) {
    for (file, bytes) in wishes {
        for start in bytes.clone().step_by(REQUEST_BYTES as usize) {
            while file.upgrade().is_some_and(|file| file.is_cold()) {
                std::thread::sleep(PAUSE);
            }
            let Some(file) = file.upgrade() else { break };
            file.reader.will_read(start, REQUEST_BYTES.min(bytes.end - start));
        }
    }
}
