//! The AskUserQuestion tool. The engine asks through an approval, and this restates the answers.

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{Question, QuestionOption, one_line};

use crate::arguments::Arguments;
use crate::{Call, Control, ToolContext, ToolError, ToolOutput};

pub(crate) fn prepare(arguments: &Arguments, _: ToolContext) -> Result<Box<dyn Call>, ToolError> {
    let mut questions = Vec::<Question>::new();
    for item in arguments.objects("questions")? {
        let question = item.non_empty_string("question")?;
        // Answers are keyed by the question's text.
        if questions.iter().any(|earlier| earlier.question == question) {
            return Err(item.expected("question", "different in each item"));
        }
        questions.push(Question {
            question: question.to_owned(),
            header: item.optional_string("header")?.unwrap_or_default().to_owned(),
            options: item.objects("options")?.iter().map(option).collect::<Result<_, _>>()?,
            multi_select: item.flag("multiSelect", false)?,
        });
    }
    Ok(Box::new(AskUser(questions)))
}

struct AskUser(Vec<Question>);

#[async_trait]
impl Call for AskUser {
    fn access(&self) -> Access {
        Access::Question(self.0.clone())
    }

    fn summary(&self) -> String {
        let texts: Vec<_> = self.0.iter().map(|item| item.question.as_str()).collect();
        one_line(&texts.join(" "), 200)
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let restate = |Question { question, .. }: &Question| match control
            .answers
            .get(question)
            .filter(|answer| !answer.trim().is_empty())
        {
            Some(answer) => format!("Question: {question}\nThe user's answer: {answer}"),
            None => format!("Question: {question}\nThe user left this unanswered."),
        };
        let text = self.0.iter().map(restate).collect::<Vec<_>>().join("\n\n");
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}

fn option(item: &Arguments) -> Result<QuestionOption, ToolError> {
    let texts = [item.optional_string("description")?, item.optional_string("preview")?];
    Ok(QuestionOption {
        label: item.non_empty_string("label")?.to_owned(),
        description: texts.into_iter().flatten().collect::<Vec<_>>().join("\n"),
    })
}
