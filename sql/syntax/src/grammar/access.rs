//! Roles, GRANT and REVOKE.

use drumlin_types::Result;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::respell::is_word;
use crate::{
    CreateRole, Ddl, Grant, GrantRoles, GrantTarget, ObjectKind, Password, PrivilegeName, RoleName, RoleOptions,
};

impl Reader {
    pub(super) fn role_name(&mut self) -> Result<RoleName> {
        Ok(match self.eat_any(&["CURRENT_USER", "CURRENT_ROLE", "SESSION_USER"]) {
            Some("SESSION_USER") => RoleName::Session,
            Some(_) => RoleName::Current,
            None => {
                self.eat("GROUP");
                let name = self.identifier()?;
                if name == "public" { RoleName::Public } else { RoleName::Named(name) }
            }
        })
    }

    pub(super) fn create_role(&mut self, can_log_in: bool) -> Result<CreateRole> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.identifier()?;
        self.eat("WITH");
        let options = RoleOptions { login: Some(can_log_in), ..RoleOptions::default() };
        let mut role = CreateRole { name, if_not_exists, options, member_of: vec![], members: vec![], admins: vec![] };
        loop {
            let roles = match self.eat_any(&["IN ROLE", "IN GROUP", "ROLE", "USER", "ADMIN"]) {
                Some("ADMIN") => &mut role.admins,
                Some("ROLE" | "USER") => &mut role.members,
                Some(_) => &mut role.member_of,
                None if self.role_option(&mut role.options)? => continue,
                None => return Ok(role),
            };
            roles.extend(self.list(Self::role_name)?);
        }
    }

    pub(super) fn role_options(&mut self) -> Result<RoleOptions> {
        let mut options = RoleOptions::default();
        while self.role_option(&mut options)? {}
        Ok(options)
    }

    /// Reads one option, and says whether there was one.
    fn role_option(&mut self, options: &mut RoleOptions) -> Result<bool> {
        let flags = [
            ("SUPERUSER", &mut options.superuser),
            ("CREATEDB", &mut options.create_database),
            ("CREATEROLE", &mut options.create_role),
            ("INHERIT", &mut options.inherit),
            ("LOGIN", &mut options.login),
            ("REPLICATION", &mut options.replication),
            ("BYPASSRLS", &mut options.bypass_row_security),
        ];
        for (word, flag) in flags {
            let is_on = self.eat(word);
            if is_on || self.eat(&format!("NO{word}")) {
                *flag = Some(is_on);
                return Ok(true);
            }
        }
        match self.eat_any(&[
            "PASSWORD NULL",
            "PASSWORD",
            "ENCRYPTED PASSWORD",
            "IDENTIFIED BY",
            "CONNECTION LIMIT",
            "VALID UNTIL",
        ]) {
            None => return Ok(false),
            Some("PASSWORD NULL") => options.password = Some(None),
            Some("CONNECTION LIMIT") => options.connection_limit = Some(self.integer()?),
            Some("VALID UNTIL") => options.valid_until = Some(self.string()?),
            Some(_) => options.password = Some(Some(Password(self.string()?))),
        }
        Ok(true)
    }

    pub(super) fn grant(&mut self, revoke: bool) -> Result<Ddl> {
        let mut rest = (0..).map(|ahead| self.token(ahead)).take_while(|token| **token != Token::EOF);
        if rest.any(|token| is_word(token, "on")) {
            return self.grant_privileges(revoke, Self::grant_target).map(Ddl::Grant);
        }
        self.refuse_any(&["INHERIT OPTION FOR", "SET OPTION FOR"])?;
        let mut admin_option = revoke && self.eat("ADMIN OPTION FOR");
        let roles = self.list(Self::role_name)?;
        self.expect(if revoke { "FROM" } else { "TO" })?;
        let members = self.list(Self::role_name)?;
        if !revoke && self.eat("WITH") {
            // Whether privileges are inherited is up to the member's own INHERIT attribute.
            let options = self.list(|reader| {
                reader.refuse_any(&["INHERIT FALSE", "SET FALSE"])?;
                reader.expect_any(&["ADMIN OPTION", "ADMIN TRUE", "INHERIT TRUE", "SET TRUE"])
            })?;
            admin_option = options.iter().any(|option| option.starts_with("ADMIN"));
        }
        let grantor = if revoke {
            self.granted_by_current_role()?;
            None
        } else {
            self.after("GRANTED BY", Self::role_name)?
        };
        self.cascade();
        Ok(Ddl::GrantRoles(GrantRoles { revoke, admin_option, roles, members, grantor }))
    }

    pub(super) fn default_privileges(&mut self) -> Result<Grant> {
        let (mut creators, mut schemas) = (Vec::new(), Vec::new());
        while let Some(clause) = self.eat_any(&["FOR ROLE", "FOR USER", "IN SCHEMA"]) {
            match clause {
                "IN SCHEMA" => schemas = self.list(Self::identifier)?,
                _ => creators = self.list(Self::role_name)?,
            }
        }
        let revoke = self.expect_any(&["GRANT", "REVOKE"])? == "REVOKE";
        self.grant_privileges(revoke, |reader| {
            reader.refuse_any(&["FUNCTIONS", "ROUTINES", "TYPES", "LARGE OBJECTS"])?;
            let kind = match reader.expect_any(&["TABLES", "SEQUENCES", "SCHEMAS"])? {
                "TABLES" => ObjectKind::Table,
                "SEQUENCES" => ObjectKind::Sequence,
                _ => ObjectKind::Schema,
            };
            Ok(GrantTarget::Future { kind, creators, schemas })
        })
    }

    fn grant_privileges(
        &mut self,
        revoke: bool,
        target: impl FnOnce(&mut Self) -> Result<GrantTarget>,
    ) -> Result<Grant> {
        let mut grant_option = revoke && self.eat("GRANT OPTION FOR");
        let privileges = self.list(|reader| {
            let name = if reader.eat("ALL PRIVILEGES") { "all".to_owned() } else { reader.label()? };
            Ok(PrivilegeName { name, columns: reader.optional_list(Self::identifier)? })
        })?;
        self.expect("ON")?;
        let target = target(self)?;
        self.expect(if revoke { "FROM" } else { "TO" })?;
        let grantees = self.list(Self::role_name)?;
        grant_option |= !revoke && self.eat("WITH GRANT OPTION");
        self.granted_by_current_role()?;
        Ok(Grant { revoke, grant_option, cascade: self.cascade(), privileges, target, grantees })
    }

    fn granted_by_current_role(&mut self) -> Result<()> {
        if self.eat("GRANTED BY") && self.eat_any(&["CURRENT_USER", "CURRENT_ROLE"]).is_none() {
            return Err(self.unsupported("GRANTED BY a role other than CURRENT_USER"));
        }
        Ok(())
    }

    fn grant_target(&mut self) -> Result<GrantTarget> {
        self.refuse_any(&["ALL FUNCTIONS", "ALL ROUTINES", "ALL PROCEDURES"])?;
        if let Some(clause) = self.eat_any(&["ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA"]) {
            let kind = if clause == "ALL TABLES IN SCHEMA" { ObjectKind::Table } else { ObjectKind::Sequence };
            return Ok(GrantTarget::AllInSchemas(kind, self.list(Self::identifier)?));
        }
        // Without a kind, the table's name comes at once.
        let has_kind = matches!(self.token(1), Token::Word(_)) && !self.peek_at(1, "TO") && !self.peek_at(1, "FROM");
        let kind = if has_kind { self.object_kind("GRANT ON")? } else { ObjectKind::Table };
        Ok(GrantTarget::Objects(kind, self.list(Self::name)?))
    }
}
