//! A file as numbered lines of text, and a line as cells.

use std::io::{self, BufRead, BufReader, Read};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Far above the longest label that a command line can hold.
pub(crate) const LONGEST_LINE: usize = 1 << 20;

pub(crate) struct Lines<R> {
    source: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// Of the latest line, from 1.
    pub number: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { source: BufReader::with_capacity(1 << 16, decoded), number: 0 }
    }

    /// Appends a line with its end, if it has one, and tells whether there was a line. It stops
    /// early once `text` is longer than [`LONGEST_LINE`].
    pub fn append_to(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        let before = text.len();
        while text.len() <= LONGEST_LINE {
            let ahead = self.source.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', ahead);
            let taken = end.map_or(ahead.len(), |end| end + 1);
            text.extend_from_slice(&ahead[..taken]);
            self.source.consume(taken);
            if end.is_some() && text.ends_with(b"\r") && self.source.fill_buf()?.starts_with(b"\n") {
                text.push(b'\n');
                self.source.consume(1);
            }
            if end.is_some() || taken == 0 {
                break;
            }
        }
        self.number += u64::from(text.len() > before);
        Ok(text.len() > before)
    }
}

/// The cells of one line after another.
pub(crate) struct Cells {
    parser: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Cells {
    pub fn new(separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        Self { parser, text: Vec::new(), ends: Vec::new(), count: 0 }
    }

    /// Takes the cells of `line`, or returns false if it ends inside quotes.
    pub fn split(&mut self, line: &[u8]) -> bool {
        self.parser.reset();
        self.text.resize(line.len() + 2, 0);
        self.ends.resize(line.len() + 2, 0);
        let (mut result, _, written, mut count) =
            self.parser.read_record(line, &mut self.text, &mut self.ends);
        if result != ReadRecordResult::Record {
            let more;
            (result, _, _, more) =
                self.parser.read_record(b"\n", &mut self.text[written..], &mut self.ends[count..]);
            count += more;
        }
        self.count = count;
        result == ReadRecordResult::Record || !line.contains(&b'"')
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Empty beyond the last cell.
    pub fn get(&self, index: usize) -> &[u8] {
        match index {
            _ if index >= self.count => &[],
            0 => &self.text[..self.ends[0]],
            _ => &self.text[self.ends[index - 1]..self.ends[index]],
        }
    }

    /// The places of the cells that hold more than spaces.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.count).filter(|&index| !self.get(index).trim_ascii().is_empty())
    }
}
