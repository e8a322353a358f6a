//! The numbers that `parquet.thrift` gives to the fields and cases that we handle ourselves. Each
//! module is one of its structs or enums.

pub(super) mod file_meta_data {
    pub const SCHEMA: usize = 2;
}

pub(super) mod schema_element {
    pub const NAME: usize = 4;
    pub const NUM_CHILDREN: usize = 5;
}

pub(super) mod page_type {
    pub const DATA_PAGE: usize = 0;
    pub const INDEX_PAGE: usize = 1;
    pub const DICTIONARY_PAGE: usize = 2;
    pub const DATA_PAGE_V2: usize = 3;
}

pub(super) mod page_header {
    pub const TYPE: usize = 1;
    pub const UNCOMPRESSED_PAGE_SIZE: usize = 2;
    pub const COMPRESSED_PAGE_SIZE: usize = 3;
    pub const CRC: usize = 4;
    pub const DATA_PAGE_HEADER: usize = 5;
    pub const DICTIONARY_PAGE_HEADER: usize = 7;
    pub const DATA_PAGE_HEADER_V2: usize = 8;
}

pub(super) mod data_page_header {
    pub const NUM_VALUES: usize = 1;
    pub const ENCODING: usize = 2;
    pub const DEFINITION_LEVEL_ENCODING: usize = 3;
    pub const REPETITION_LEVEL_ENCODING: usize = 4;
}

pub(super) mod dictionary_page_header {
    pub const NUM_VALUES: usize = 1;
    pub const ENCODING: usize = 2;
}

pub(super) mod data_page_header_v2 {
    pub const NUM_VALUES: usize = 1;
    pub const NUM_NULLS: usize = 2;
    pub const NUM_ROWS: usize = 3;
    pub const ENCODING: usize = 4;
    pub const DEFINITION_LEVELS_BYTE_LENGTH: usize = 5;
    pub const REPETITION_LEVELS_BYTE_LENGTH: usize = 6;
    pub const IS_COMPRESSED: usize = 7;
}

pub(super) mod offset_index {
    pub const PAGE_LOCATIONS: usize = 1;
}

pub(super) mod page_location {
    pub const OFFSET: usize = 1;
    pub const FIRST_ROW_INDEX: usize = 3;
}

pub(super) mod column_order {
    pub const TYPE_ORDER: usize = 1;
    pub const IEEE_754_TOTAL_ORDER: usize = 2;
}
