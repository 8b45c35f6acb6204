//! The scrollable transcript of alt mode. Only visible blocks are laid out, so frame time is independent of transcript
//! length.

use crate::context::ToolKind;
use crate::ui::draw::{DrawOp, Span, StyledLine, Table, Transcript, render_folded_calls, theme};

/// The length, in bytes, above which a streamed line continues in a new block. Bounds the layout work per frame.
const MAX_LINE_BYTES: usize = 8 << 10;

/// The content of a block. Calls and reasoning are indices into the transcript.
enum BlockContent {
    Line(StyledLine),
    Table(Table),
    Reasoning(usize),
    Call(usize),
    Question(Vec<StyledLine>),
}

/// An independently laid out part of the transcript.
struct ViewportBlock {
    content: BlockContent,
    cached_rows: Option<(LayoutKey, Vec<String>)>,
}

/// The cache key of a block's rows: every layout input other than its content.
#[derive(Clone, Copy, PartialEq)]
struct LayoutKey {
    width: usize,
    shows_all: bool,
    focused: Option<usize>,
}

/// A block index and a row index within that block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowPosition {
    block: usize,
    row: usize,
}

/// A call's block index, and the user's expand or collapse override.
struct CallBlock {
    block: usize,
    is_expanded: Option<bool>,
}

/// The visible window of the transcript.
#[derive(Default)]
pub struct Viewport {
    pub width: usize,
    pub height: usize,
    /// The number of lines added since the user scrolled up.
    pub unread_line_count: usize,
    blocks: Vec<ViewportBlock>,
    /// The `CallBlock` of each call, at the same index as in `Transcript::calls`.
    calls: Vec<CallBlock>,
    /// The first visible row, or `None` to scroll automatically to the end of the transcript.
    top: Option<RowPosition>,
    focused: Option<usize>,
    last_line_bytes: usize,
}

impl Viewport {
    pub fn is_scrolled(&self) -> bool {
        self.top.is_some()
    }

    pub fn has_focus(&self) -> bool {
        self.focused.is_some()
    }

    /// Applies the transcript's pending draw operations, and invalidates the blocks of running calls.
    pub fn apply_draw_ops(&mut self, transcript: &mut Transcript) {
        for op in transcript.take_draw_ops() {
            match op {
                DrawOp::StartLine(line) => self.push_block(BlockContent::Line(line)),
                DrawOp::ExtendLine(spans) => self.extend_line(spans),
                DrawOp::EndLine => {}
                DrawOp::Table(table) => self.push_block(BlockContent::Table(table)),
                DrawOp::Reasoning(index) => self.push_block(BlockContent::Reasoning(index)),
                DrawOp::CallStarted(index) => {
                    self.calls.push(CallBlock { block: self.blocks.len(), is_expanded: None });
                    self.push_block(BlockContent::Call(index));
                    self.invalidate_from_call(index);
                }
                DrawOp::CallEnded(index) => self.invalidate_from_call(index),
                DrawOp::Question(question) => {
                    self.push_block(BlockContent::Question(question.lines));
                    self.scroll_to_end();
                }
                DrawOp::QuestionAnswered => self.remove_question(),
            }
        }
        for call in transcript.iter_running_calls() {
            self.invalidate_from_call(call.number - 1);
        }
    }

    fn push_block(&mut self, content: BlockContent) {
        self.blocks.push(ViewportBlock { content, cached_rows: None });
        self.last_line_bytes = 0;
        if self.is_scrolled() {
            self.unread_line_count += 1;
        }
    }

    fn extend_line(&mut self, spans: Vec<Span>) {
        let Some(ViewportBlock { content: BlockContent::Line(line), cached_rows }) = self.blocks.last_mut() else {
            return;
        };
        if self.last_line_bytes > MAX_LINE_BYTES {
            let continuation = line.create_continuation_line();
            self.push_block(BlockContent::Line(continuation));
            return self.extend_line(spans);
        }
        self.last_line_bytes += spans.iter().map(|span| span.text().len()).sum::<usize>();
        line.spans.extend(spans);
        *cached_rows = None;
    }

    fn remove_question(&mut self) {
        let is_question = |block: &ViewportBlock| matches!(block.content, BlockContent::Question(_));
        let Some(index) = self.blocks.iter().rposition(is_question) else { return };
        if index + 1 == self.blocks.len() && !self.is_scrolled() {
            self.blocks.pop();
        } else {
            self.blocks[index] = ViewportBlock { content: BlockContent::Question(Vec::new()), cached_rows: None };
        }
    }

    /// Invalidates the layout from the call before `call` onward, since expansion and folding depend on adjacent calls.
    fn invalidate_from_call(&mut self, call: usize) {
        for call in self.calls.iter().skip(call.saturating_sub(1)) {
            self.blocks[call.block].cached_rows = None;
        }
    }

    pub fn scroll_to_end(&mut self) {
        self.focused = None;
        self.top = None;
        self.unread_line_count = 0;
    }

    pub fn scroll_by_rows(&mut self, rows: isize, transcript: &Transcript) {
        let top = self.find_top_position(transcript);
        let distance = rows.unsigned_abs();
        let top = if rows < 0 {
            self.move_position_up(top, distance, transcript)
        } else {
            self.move_position_down(top, distance, transcript)
        };
        self.set_top_position(top, transcript);
    }

    pub fn set_focus(&mut self, call: Option<usize>) {
        self.focused = call;
    }

    /// Moves the focus by `delta` calls. Moving past the newest call returns the focus to the input.
    pub fn move_focus(&mut self, delta: isize, transcript: &Transcript) {
        let next = self.focused.unwrap_or(self.calls.len()).saturating_add_signed(delta);
        if next >= self.calls.len() {
            return self.scroll_to_end();
        }
        self.focused = Some(next);
        self.scroll_call_into_view(next, transcript);
    }

    pub fn set_focused_call_expanded(&mut self, is_expanded: bool, transcript: &Transcript) {
        if let Some(call) = self.focused {
            self.calls[call].is_expanded = Some(is_expanded);
            self.invalidate_from_call(call);
            self.scroll_call_into_view(call, transcript);
        }
    }

    /// Renders the visible rows. Returns fewer than `height` rows only if the transcript is shorter than the viewport.
    pub fn render_visible_rows(&mut self, transcript: &Transcript) -> Vec<String> {
        let top = self.find_top_position(transcript);
        let height = self.height;
        let mut rows = Vec::new();
        for block in top.block..self.blocks.len() {
            let block_rows = self.render_block(block, transcript);
            let skipped = if block == top.block { top.row.min(block_rows.len().saturating_sub(1)) } else { 0 };
            rows.extend(block_rows[skipped..].iter().take(height - rows.len()).cloned());
            if rows.len() == height {
                break;
            }
        }
        rows
    }

    fn find_top_position(&mut self, transcript: &Transcript) -> RowPosition {
        self.top.unwrap_or_else(|| self.find_max_top_position(transcript))
    }

    /// Returns the top position when the viewport is scrolled to the end.
    fn find_max_top_position(&mut self, transcript: &Transcript) -> RowPosition {
        self.move_position_up(RowPosition { block: self.blocks.len(), row: 0 }, self.height, transcript)
    }

    fn set_top_position(&mut self, top: RowPosition, transcript: &Transcript) {
        if top < self.find_max_top_position(transcript) {
            self.top = Some(top);
        } else {
            self.top = None;
            self.unread_line_count = 0;
        }
    }

    /// Scrolls the minimum distance that shows the headline of `call` and as much of its body as fits.
    fn scroll_call_into_view(&mut self, call: usize, transcript: &Transcript) {
        let block = self.calls[call].block;
        let top_for_block_end =
            self.move_position_up(RowPosition { block: block + 1, row: 0 }, self.height, transcript);
        let top = self.find_top_position(transcript).max(top_for_block_end).min(RowPosition { block, row: 0 });
        self.set_top_position(top, transcript);
    }

    fn move_position_up(&mut self, mut position: RowPosition, mut rows: usize, transcript: &Transcript) -> RowPosition {
        while rows > position.row && position.block > 0 {
            rows -= position.row;
            position.block -= 1;
            position.row = self.render_block(position.block, transcript).len();
        }
        RowPosition { row: position.row.saturating_sub(rows), ..position }
    }

    fn move_position_down(&mut self, mut position: RowPosition, rows: usize, transcript: &Transcript) -> RowPosition {
        position.row += rows;
        while position.block < self.blocks.len() && position.row >= self.render_block(position.block, transcript).len()
        {
            position.row -= self.render_block(position.block, transcript).len();
            position.block += 1;
        }
        position
    }

    fn render_block(&mut self, block: usize, transcript: &Transcript) -> &[String] {
        let layout = LayoutKey { width: self.width, shows_all: transcript.shows_all, focused: self.focused };
        if self.blocks[block].cached_rows.as_ref().is_none_or(|(cached_key, _)| *cached_key != layout) {
            let colors = transcript.colors;
            let render_lines =
                |lines: &[StyledLine]| lines.iter().flat_map(|line| line.render_rows(self.width, colors)).collect();
            let rows = match &self.blocks[block].content {
                BlockContent::Line(line) => line.render_rows(self.width, colors),
                BlockContent::Table(table) => render_lines(&table.render_lines(self.width, colors)),
                BlockContent::Reasoning(index) => {
                    render_lines(&transcript.reasoning[*index].render_lines(layout.shows_all, self.width, colors))
                }
                BlockContent::Call(index) => render_lines(&self.render_call(*index, transcript)),
                BlockContent::Question(lines) => render_lines(lines),
            };
            self.blocks[block].cached_rows = Some((layout, rows));
        }
        self.blocks[block].cached_rows.as_ref().map_or(&[], |(_, rows)| rows)
    }

    /// Returns whether the call at `index` is folded. Folding is disabled while a call has focus, so that every call
    /// can be focused.
    fn is_folded(&self, index: usize, transcript: &Transcript) -> bool {
        let is_expanded = self.calls[index].is_expanded == Some(true);
        transcript.calls[index].is_foldable() && !is_expanded && !transcript.shows_all && !self.has_focus()
    }

    /// Returns whether the call at `index` shares one folded line with the previous call.
    fn is_merged_with_previous(&self, index: usize, transcript: &Transcript) -> bool {
        let is_adjacent =
            (1..self.calls.len()).contains(&index) && self.calls[index - 1].block + 1 == self.calls[index].block;
        is_adjacent && self.is_folded(index - 1, transcript) && self.is_folded(index, transcript)
    }

    fn render_call(&self, index: usize, transcript: &Transcript) -> Vec<StyledLine> {
        let colors = transcript.colors;
        // The last call of a folded group renders the group's line.
        if self.is_merged_with_previous(index + 1, transcript) {
            return Vec::new();
        }
        if self.is_merged_with_previous(index, transcript) {
            let first = (0..index).rfind(|index| !self.is_merged_with_previous(*index, transcript)).unwrap_or(0);
            let group: Vec<_> = transcript.calls[first..=index].iter().collect();
            return render_folded_calls(&group, self.width, colors).into_iter().collect();
        }
        let call = &transcript.calls[index];
        let mut headline = call.render_headline(self.width, colors);
        if self.focused == Some(index) {
            for span in &mut headline.spans {
                span.style = theme::ACCENT.reverse();
            }
        }
        let is_newest = index + 1 == self.calls.len();
        let body = match self.calls[index].is_expanded {
            Some(false) => Vec::new(),
            _ if call.is_running() => call.render_live_output(colors),
            Some(true) => call.render_full_output(colors),
            None if call.is_foldable() => Vec::new(),
            None if transcript.shows_all => call.render_full_output(colors),
            None if is_newest || call.has_failed() || call.kind == ToolKind::Edit => call.render_preview(0, colors),
            None => Vec::new(),
        };
        [headline].into_iter().chain(body).collect()
    }
}
