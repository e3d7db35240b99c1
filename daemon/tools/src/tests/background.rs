//! Commands in the background, and TaskStop.

use clauded_proto::{Task, TaskStatus};
use tokio::task::JoinHandle;

use super::*;
use crate::{BackgroundTask, TaskEnd, TaskHandle};

async fn start(session: &mut Session, mut input: Value) -> (Task, JoinHandle<TaskEnd>) {
    input["run_in_background"] = json!(true);
    let output = session.call("Bash", input).await.unwrap();
    let BackgroundTask { task, stop, work, .. } = output.background.unwrap();
    assert_has(&output.text, task.task_id.as_str());
    assert_has(&output.text, task.output_file.to_str().unwrap());
    let ended = CancellationToken::new();
    session.context.tasks.insert(task.task_id.clone(), TaskHandle { stop, ended: ended.clone() });
    let driven = async move {
        let _guard = ended.drop_guard();
        work.await
    };
    (task, tokio::spawn(driven))
}

#[tokio::test]
async fn a_task_reports_how_it_ended() {
    for (input, status, summary) in [
        (json!({ "command": "true" }), TaskStatus::Completed, "ended with exit code 0"),
        (json!({ "command": "exit 4" }), TaskStatus::Failed, "ended with exit code 4"),
        (json!({ "command": "sleep 300", "timeout": 20 }), TaskStatus::Failed, "timed out"),
    ] {
        let end = start(&mut Session::new(), input).await.1.await.unwrap();
        assert_eq!(end.status, status);
        assert_has(&end.summary, summary);
    }
}

#[tokio::test]
async fn output_can_be_read_while_a_task_runs_and_stopping_ends_it() {
    let mut session = Session::new();
    let input = json!({ "command": "echo $$ > pid; echo up; sleep 300", "description": "Serve" });
    let (task, end) = start(&mut session, input).await;
    assert_eq!(task.description, "Serve");
    until("output", || task.output_file.metadata().unwrap().len() > 0).await;
    assert_eq!(session.text("Read", json!({ "file_path": task.output_file })).await, "1\tup\n");

    let unknown = session.error("TaskStop", json!({ "task_id": "other" })).await;
    assert_has(&unknown, "No running task");
    assert_has(&session.text("TaskStop", json!({ "task_id": task.task_id })).await, "has ended");
    assert!(!is_alive(session.pid_in("pid").await));
    assert_eq!(end.await.unwrap().status, TaskStatus::Stopped);
}

#[tokio::test]
async fn endless_output_stays_under_the_cap_and_shows_the_latest() {
    let mut session = Session::new();
    let command = "echo first; yes a line of output | head -c 40000000; echo; echo latest";
    let (task, end) = start(&mut session, json!({ "command": command })).await;
    until("the task's end", || {
        assert!(task.output_file.metadata().unwrap().len() <= 8 << 20);
        end.is_finished()
    })
    .await;
    assert_has(&end.await.unwrap().summary, "bytes were dropped from the middle");
    assert!(task.output_file.starts_with(&session.context.session_folder));
    let text = std::fs::read_to_string(&task.output_file).unwrap();
    assert!(text.starts_with("first\n") && text.ends_with("\nlatest\n"));
    assert_eq!(text.matches("dropped here").count(), 1);
}
