//! The model's questions and an MCP server's: as a form where the editor has those, and otherwise
//! one at a time, with a button for each option.

use agent_client_protocol::v1::schema as acp;
use agent_client_protocol::v1::schema::PermissionOptionKind::{AllowOnce, RejectOnce};
use clauded_proto::{
    AnswerParams, Answers, Approval, ApprovalRequest, Decision, Question, one_line,
};
use serde_json::{Value, json};

use super::editor::{Abilities, Card, Outcome, choice};
use super::notes;
use crate::host::claudectl;
use crate::text::revealed;

const LABEL_CHARS: usize = 200;

/// `None` leaves the approval waiting.
pub(super) async fn fill_in(
    card: &Card,
    abilities: Abilities,
    approval: &Approval,
) -> Outcome<Option<AnswerParams>> {
    let request = &approval.request;
    if let Some((mode, message)) = form(card, abilities, approval) {
        match card.elicit(mode, message).await {
            Ok(acp::ElicitationAction::Accept(accepted)) => {
                return Ok(Some(answer(approval, read_form(request, &json!(accepted.content)))));
            }
            Ok(acp::ElicitationAction::Decline) => return Ok(Some(answer(approval, None))),
            // A form that is only put away has no answer yet, so the buttons take over.
            _ => {}
        }
    }
    if let Some(asked) = request.elicitation.as_ref().filter(|_| request.questions.is_empty()) {
        let page = asked.url.as_ref().map(|url| format!("\nOpen {}", revealed(url)));
        let text = format!("{}{}", asked.message, page.unwrap_or_default());
        let choices = vec![
            choice("allow", "Go on", AllowOnce, answer(approval, Some(Answers::new()))),
            choice("deny", "Decline", RejectOnce, answer(approval, None)),
        ];
        return card.choose(vec![notes::verbatim(&text)], choices).await;
    }
    let mut answers = Answers::new();
    for question in &request.questions {
        match pick(card, approval, question).await? {
            Some(Some(picked)) => answers.insert(question.question.clone(), picked),
            Some(None) => return Ok(Some(answer(approval, None))),
            None => return Ok(None),
        };
    }
    Ok(Some(answer(approval, Some(answers))))
}

fn answer(approval: &Approval, answers: Option<Answers>) -> AnswerParams {
    let decision = if answers.is_some() { Decision::Allow } else { Decision::Deny };
    AnswerParams { answers, ..AnswerParams::new(approval.approval_id.clone(), decision) }
}

/// With the message that goes above it.
fn form(
    card: &Card,
    abilities: Abilities,
    Approval { approval_id, request, .. }: &Approval,
) -> Option<(acp::ElicitationMode, String)> {
    let as_form = |schema| acp::ElicitationFormMode::new(card.scope(), schema).into();
    let Some(asked) = &request.elicitation else {
        let asker = request.agent.as_ref().map(|agent| format!("Agent {}", agent.name));
        let message = format!("{} asks:", asker.as_deref().unwrap_or("The model"));
        return abilities.forms.then(|| (as_form(schema_of(&request.questions)), message));
    };
    let mode = match &asked.url {
        Some(url) if abilities.pages => {
            acp::ElicitationUrlMode::new(card.scope(), approval_id.to_string(), url).into()
        }
        None if abilities.forms => as_form(serde_json::from_value(asked.schema.clone()).ok()?),
        _ => return None,
    };
    Some((mode, format!("The MCP server {} asks: {}", asked.server, asked.message)))
}

/// Each question has a field for its options, and one for the user's own words.
fn schema_of(questions: &[Question]) -> acp::ElicitationSchema {
    let mut schema = acp::ElicitationSchema::new();
    for (index, question) in questions.iter().enumerate() {
        let ([chosen, own], title) = (field_names(index), question.question.as_str());
        let options = question.options.iter().map(|option| {
            let about = Some(option.description.clone()).filter(|about| !about.is_empty());
            acp::EnumOption::new(&option.label, &option.label).description(about)
        });
        let (options, text) = (options.collect::<Vec<_>>(), acp::StringPropertySchema::new);
        let own_title = if options.is_empty() { title } else { "Or in your own words" };
        schema = schema.property(own, text().title(own_title), false);
        schema = match (options.is_empty(), question.multi_select) {
            (true, _) => schema,
            (_, true) => schema.property(
                chosen,
                acp::MultiSelectPropertySchema::titled(options).title(title),
                false,
            ),
            (_, false) => schema.property(chosen, text().title(title).one_of(options), false),
        };
    }
    schema
}

/// Fields are sent in the order of their names.
fn field_names(index: usize) -> [String; 2] {
    [format!("q{}", index + 1), format!("q{}_own", index + 1)]
}

/// `None` if the model's questions were all left blank.
fn read_form(request: &ApprovalRequest, content: &Value) -> Option<Answers> {
    if request.elicitation.is_some() {
        return Some(request.form_answers(content));
    }
    let given = (0..request.questions.len()).map(|index| {
        let parts = field_names(index).map(|name| content[name].clone()).into_iter();
        let is_given = |part: &Value| !part.is_null() && *part != "" && *part != json!([]);
        parts.filter(is_given).collect::<Value>()
    });
    let answers = request.answers(given.collect::<Vec<_>>().iter());
    answers.values().any(|answer| !answer.is_empty()).then_some(answers)
}

/// The inner `None` declines to answer.
async fn pick(
    card: &Card,
    approval: &Approval,
    question: &Question,
) -> Outcome<Option<Option<String>>> {
    enum Button<'a> {
        Option(&'a str),
        Done,
        Decline,
    }
    let own_words =
        format!("For your own words: `{} approve {} …`", claudectl(), approval.approval_id);
    let mut picked = Vec::new();
    loop {
        let left = question.options.iter().enumerate();
        let left = left.filter(|(_, option)| !picked.contains(&option.label.as_str()));
        let buttons = left.map(|(index, option)| {
            let label = match option.description.as_str() {
                "" => option.label.clone(),
                about => format!("{}: {about}", option.label),
            };
            let label = one_line(&label, LABEL_CHARS);
            choice((index + 1).to_string(), label, AllowOnce, Button::Option(&option.label))
        });
        let mut buttons: Vec<_> = buttons.collect();
        if !picked.is_empty() {
            let label = format!("That is all: {}", picked.join(", "));
            buttons.push(choice("done", label, AllowOnce, Button::Done));
        }
        buttons.push(choice("deny", "Don't answer", RejectOnce, Button::Decline));
        let content = vec![notes::verbatim(&question.question), own_words.as_str().into()];
        match card.choose(content, buttons).await? {
            Some(Button::Option(label)) if question.multi_select => picked.push(label),
            Some(Button::Option(label)) => return Ok(Some(Some(label.to_owned()))),
            Some(Button::Done) => return Ok(Some(Some(picked.join(", ")))),
            Some(Button::Decline) => return Ok(Some(None)),
            None => return Ok(None),
        }
    }
}
